"""Run test code in a separate process, where it may crash or hang."""

import os
import signal
import subprocess
import sys
import traceback

TIMEOUT = 15  # seconds after which a process counts as hung


def start(function, *arguments, **variables):
    """Start ``function(*arguments)`` in a new interpreter. The arguments must be literals."""
    script = f"from {function.__module__} import {function.__name__} as f; f(*{arguments!r})"
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-X", "faulthandler", "-c", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def finish(process, timeout=3 * TIMEOUT):
    """Wait for the process, assert that it succeeded, and return its standard output."""
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, f"status {process.returncode}\n{output[-3000:]}\n{errors}"
    return output


def run_alone(function, *arguments, **variables):
    return finish(start(function, *arguments, **variables))


def forked(function, leave=os._exit):
    """Fork a child that runs ``function`` and is killed if it hangs, and return its process id."""
    if child := os.fork():
        return child
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(TIMEOUT)
    try:
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    return leave(0)


def assert_succeeds(child):
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, "the child hung" if status == -signal.SIGALRM else f"status {status}"


def as_numpy(subject, images, output=None):
    """Call a pipeline or model, and return NumPy. It is here so that a worker can import it."""
    result = subject(images)
    return (result if output is None else result[output]).numpy()


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")


def cap_memory(room):
    """Limit this process's address space to ``room`` bytes more than it has now."""
    import resource

    with open("/proc/self/statm") as file:
        mapped = int(file.read().split()[0]) * os.sysconf("SC_PAGESIZE")
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + room, hard))
