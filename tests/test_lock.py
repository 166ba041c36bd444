import subprocess
import sys

from amp_cli.lock import FileLock

HOLDER = """
import pathlib, sys
from amp_cli.lock import FileLock
with FileLock(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    input()
"""


def test_one_holder_at_a_time_who_may_enter_again(tmp_path):
    ours, theirs = (FileLock(tmp_path / "new folder" / "lock") for _ in range(2))
    with ours:
        with ours:
            assert not theirs.acquire()
        assert not theirs.acquire()
    assert theirs.acquire() and not ours.acquire()
    theirs.release()
    assert [(one.name, one.stat().st_size) for one in ours.path.parent.iterdir()] == [("lock", 0)]


def test_a_killed_holder_frees_it(tmp_path):
    lock, pipes = FileLock(tmp_path / "lock"), dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, lock.path], **pipes) as holder:
        assert holder.stdout.readline() and not lock.acquire()
        holder.kill()
    assert lock.acquire(wait_seconds=5)
    lock.release()


def test_a_failed_try_in_the_holders_own_process_does_not_free_it(tmp_path):
    look = "import pathlib, sys, amp_cli.lock as lock; "
    look += "print(lock.FileLock(pathlib.Path(sys.argv[1])).acquire())"
    with FileLock(path := tmp_path / "lock"):
        assert not FileLock(path).acquire()
        assert subprocess.check_output([sys.executable, "-c", look, path]).strip() == b"False"
