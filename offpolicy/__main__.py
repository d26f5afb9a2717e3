from offpolicy.commands.main import run

run()
