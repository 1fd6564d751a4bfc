"""Threads, signals, forks and memory. Each test has a process of its own."""

import os
import pty
import subprocess
import sys
import textwrap

from conftest import FORCED

START = f"""
import os, signal, sys, threading, time
import datafusion_gpu_sort as gpu
FORCED = {FORCED!r}
ENDLESS = "SELECT max(value % 7) FROM range(1000000000000000)"
def numbers(session, rows):
    return session.sql(f"SELECT value * 7919 % {{rows}} AS n FROM range({{rows}})")
def is_sorted(result):
    return result.to_arrow()["n"].to_pylist() == list(range(len(result)))
"""


def run(script, **streams):
    return subprocess.run([sys.executable, "-c", START + textwrap.dedent(script)], timeout=120, check=True, **streams)


def test_it_needs_no_other_package_and_importing_starts_nothing():
    run("""
        assert "libcuda" not in open("/proc/self/maps").read() and len(os.listdir("/proc/self/task")) == 1
        session = gpu.Session(FORCED)
        assert "99 rows" in repr(session.sort(numbers(session, 99)))
        assert gpu.gpu_info(FORCED["gpu_sort.device"]).name
        assert not {"numpy", "pandas", "polars", "pyarrow"} & set(sys.modules)
    """)


def test_other_threads_run_and_ctrl_c_cancels():
    run("""
        session = gpu.Session()
        for work in [lambda: session.sql(ENDLESS), lambda: next(session.stream(ENDLESS))]:
            # The timer needs the GIL.
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                work()
                sys.exit("it has ended by itself")
            except KeyboardInterrupt:
                pass
        # Work that went on would keep the process busy for ever.
        while True:
            before = time.process_time()
            time.sleep(0.2)
            if time.process_time() - before < 0.05:
                break
        assert len(session.sql("SELECT 1")) == 1
    """)


def test_ctrl_c_during_a_write_has_cleaned_up_when_it_is_raised(tmp_path):
    run(f"""
        import pathlib
        folder = pathlib.Path({str(tmp_path)!r})
        os.environ["TMPDIR"] = str(folder)
        def files():
            return [name for _, _, names in os.walk(folder) for name in names]
        def interrupt():
            while len(files()) < 3:
                time.sleep(0.005)
            os.kill(os.getpid(), signal.SIGINT)
        session = gpu.Session({{"gpu_sort.device": 999, "datafusion.execution.soft_max_rows_per_output_file": 10000}})
        session.sql("SET datafusion.runtime.memory_limit = '40M'")
        # The first is written as it is made, and the second spills.
        for order in ["value", "value % 1000"]:
            threading.Thread(target=interrupt).start()
            try:
                rows = f"SELECT value FROM range(1000000000000) ORDER BY {{order}}"
                session.sql(f"COPY ({{rows}}) TO '{{folder}}/out/' STORED AS PARQUET")
                sys.exit("it has ended by itself")
            except KeyboardInterrupt:
                assert files() == [] and not (folder / "out").exists() and not list(folder.glob(".gpu-sort-*"))
    """)


def test_a_terminal_gets_a_progress_bar_that_is_erased_and_a_pipe_none():
    script = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 1.2)
        try:
            t = numbers(gpu.Session(), 1000003)
            gpu.sql("SELECT a.n FROM t a, t b ORDER BY a.n + b.n", t=t)
        except KeyboardInterrupt:
            pass
    """
    screen, terminal = pty.openpty()
    run(script, stderr=terminal)
    drawn = os.read(screen, 1 << 16)
    assert b"[....." in drawn and b" rows in, " in drawn and drawn.endswith(b"\r\x1b[2K")
    assert b"\r" not in run(script, stderr=subprocess.PIPE).stderr


def test_a_child_of_fork_gets_right_answers_or_a_clear_error():
    run("""
        session = gpu.Session(FORCED)
        data = numbers(session, 100_003)
        session.register("t", data, on_gpu=True)
        kept = session.sql("SELECT * FROM t ORDER BY n")
        assert kept._data.gpu_rows > 0 and is_sorted(gpu.sort(data))
        stream = session.stream("SELECT * FROM t ORDER BY n")
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0 and is_sorted(session.sort(data))
            sys.exit()

        assert is_sorted(kept) and is_sorted(gpu.sort(data)) and is_sorted(gpu.Session(FORCED).sort(data))
        assert is_sorted(gpu.sql("SELECT * FROM t ORDER BY n", t=data)) and "fork" in gpu.gpu_info().reason
        for inherited in [lambda: session.sql("SELECT 1"), lambda: next(stream)]:
            try:
                inherited()
                sys.exit("it has used its parent's")
            except gpu.Error as error:
                assert "fork" in str(error)
        del session, stream, kept
    """)


def test_results_that_are_kept_leave_pinned_memory_for_later_sorts():
    run("""
        session = gpu.Session(FORCED)
        wide = ", ".join(f"n + {column} AS n{column}" for column in range(63))
        session.register("t", gpu.sql(f"SELECT n, {wide} FROM t", t=numbers(session, 100_003)), on_gpu=True)
        # Together they pass the cap of 1 GiB.
        kept = [session.sql("SELECT * FROM t ORDER BY n") for _ in range(25)]
        assert all(result._data.gpu_rows > 0 for result in kept) and is_sorted(kept[0]) and is_sorted(kept[-1])
    """)


def test_a_result_is_not_copied_and_outlives_its_session():
    run("""
        session = gpu.Session(FORCED)
        result = session.sort(numbers(session, 1009))
        first, second = result.to_arrow(), result.to_arrow()
        del session, result
        assert first["n"].chunk(0).buffers()[1].address == second["n"].chunk(0).buffers()[1].address
        assert first["n"].to_pylist() == list(range(1009))
    """)
