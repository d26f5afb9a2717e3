"""`collectors.backend=ray`: the same collector, as Ray actors on one machine or many."""
