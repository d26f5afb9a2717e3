import time

from collectors.support.process import Child, end_children


def test_a_child_that_is_terminated_before_it_can_report_is_described_by_the_signal():
    child = Child(lambda _: time.sleep(60))
    try:
        child.process.terminate()
        assert child.wait(30)
        assert child.exit_description() == "was ended by SIGTERM (exit code 143)"
    finally:
        end_children([child], patience=0)
