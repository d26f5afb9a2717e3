import time


def microseconds(call, seconds=0.5):
    """The mean time of a call, after a warm-up."""
    for _ in range(5):
        call()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        for _ in range(10):
            call()
        calls += 10
    return 1e6 * elapsed / calls
