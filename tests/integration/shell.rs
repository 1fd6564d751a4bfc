//! The shell as a process, over local files alone.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use crate::harness::{device, first_example};

/// Every sort goes to the device, and fails if it cannot.
const FORCE: &str = "SET gpu_sort.min_rows = 0; SET gpu_sort.fallback = false";

fn shell(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_datafusion-gpu-cli"));
    command.current_dir(folder).env("HOME", folder).args(["--gpu-device", &device()]);
    command
}

fn run(folder: &Path, args: &[&str]) -> Output {
    shell(folder).args(args).output().unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The output of a run that succeeds, and writes nothing else.
fn printed(folder: &Path, args: &[&str]) -> String {
    let output = run(folder, &[&["-q"], args].concat());
    assert!(output.status.success() && output.stderr.is_empty(), "{}", text(&output.stderr));
    text(&output.stdout)
}

#[test]
fn files_of_each_format_are_sorted_and_written() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.csv"), "n,s\n2,pear\n3,\n1,fig\n").unwrap();
    for format in ["parquet", "csv", "json"] {
        let copy = format!("COPY (SELECT * FROM 'in.csv' ORDER BY n DESC) TO 'out.{format}'");
        let (as_written, sorted) =
            (format!("SELECT n FROM 'out.{format}'"), format!("SELECT * FROM 'out.{format}' ORDER BY n"));
        let output = printed(folder.path(), &["--format", "csv", "-c", FORCE, &copy, &as_written, &sorted]);
        assert_eq!(output, "count\n3\nn\n3\n2\n1\nn,s\n1,fig\n2,pear\n3,\n");
        assert!(printed(folder.path(), &["-c", FORCE, &format!("EXPLAIN ANALYZE {sorted}")]).contains("gpu_rows=3"));
    }
}

#[test]
fn the_manuals_first_command_runs_as_typed() {
    let (folder, program) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_datafusion-gpu-cli")));
    fs::write(folder.path().join("in.csv"), "day\n2\n3\n1\n").unwrap();
    let mut typed = Command::new("/bin/sh");
    typed.args(["-c", first_example(include_str!("../../docs/shell.md"))]).env("PATH", program.parent().unwrap());
    assert!(typed.current_dir(&folder).env("HOME", folder.path()).output().unwrap().status.success());
    assert_eq!(printed(folder.path(), &["--format", "csv", "-c", "SELECT * FROM 'out.parquet'"]), "day\n1\n2\n3\n");
}

#[test]
fn a_table_may_have_the_name_of_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let write = "COPY (SELECT * FROM range(3)) TO 'events/' STORED AS PARQUET";
    let create = "CREATE TABLE events AS SELECT max(value) AS most FROM 'events'";
    let output = printed(folder.path(), &["--format", "csv", "-c", write, create, "SELECT * FROM events"]);
    assert_eq!(output, "count\n3\nmost\n2\n");
}

#[test]
fn an_as_of_join_needs_no_parentheses() {
    let folder = tempfile::tempdir().unwrap();
    let join =
        "SELECT r.value FROM range(4, 6) l ASOF JOIN range(0, 9, 5) r MATCH_CONDITION (l.value >= r.value) ORDER BY 1";
    let copy = format!("COPY ({join}) TO 'out.csv'");
    let output = printed(folder.path(), &["--format", "csv", "-c", FORCE, join, &copy, "SELECT * FROM 'out.csv'"]);
    assert_eq!(output, "value\n0\n5\ncount\n2\nvalue\n0\n5\n");
    assert!(printed(folder.path(), &["-c", FORCE, &format!("EXPLAIN ANALYZE {join}")]).contains("gpu_rows=4"));
}

#[test]
fn the_usual_flags_take_effect() {
    let folder = tempfile::tempdir().unwrap();
    let query = "SELECT value FROM range(1000) ORDER BY -value";
    let table = printed(folder.path(), &["--maxrows", "2", "-c", query]);
    assert!(table.contains("| 998 ") && !table.contains("997"), "{table}");
    let show = "SHOW datafusion.execution.batch_size";
    assert!(
        printed(folder.path(), &["--batch-size", "77", "--format", "nd-json", "-c", show]).contains(r#""value":"77""#)
    );
    assert!(text(&run(folder.path(), &["-c", query]).stdout).contains("1000 row(s) fetched"));

    let large = "SELECT value FROM range(3000000) ORDER BY -value";
    let limited = run(folder.path(), &["-m", "1m", "--mem-pool-type", "fair", "-d", "1KB", "-c", large]);
    assert!(!limited.status.success() && text(&limited.stderr).contains("Resources exhausted"));
    assert!(text(&run(folder.path(), &["-m", "1x"]).stderr).contains("a size is a number"));
}

#[test]
fn a_failed_statement_gives_a_failing_status() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(run(folder.path(), &["-c", "SELECT missing"]).status.code(), Some(1));
    fs::write(folder.path().join("good.sql"), "#!shell\n-- a comment;\nSELECT\n 1 AS a;\n\nSELECT 2 AS b\n").unwrap();
    assert_eq!(printed(folder.path(), &["--format", "csv", "-f", "good.sql"]), "a\n1\nb\n2\n");
    fs::write(folder.path().join("bad.sql"), "SELECT missing;\nSELECT 'goes on';\n").unwrap();
    let output = run(folder.path(), &["-f", "bad.sql"]);
    assert!(
        !output.status.success()
            && text(&output.stderr).contains("missing")
            && text(&output.stdout).contains("goes on")
    );
}

#[test]
fn no_format_loses_rows_unless_the_user_asks() {
    let (folder, query) = (tempfile::tempdir().unwrap(), "SELECT * FROM range(100000) ORDER BY -value");
    for format in ["csv", "tsv", "json", "nd-json", "table", "automatic"] {
        for (flags, rows) in [(&[][..], 100_000), (&["--maxrows", "20000"], 20_000)] {
            let output = printed(folder.path(), &[flags, &["--format", format, "-c", query]].concat());
            let numbers = output.split(|it: char| !it.is_ascii_digit()).filter_map(|word| word.parse::<usize>().ok());
            assert!(numbers.eq((0..100_000).rev().take(rows)), "{format} {flags:?}");
            assert_eq!(output.matches("value").count() == 1, !format.contains("json"));
            assert!(format != "json" || serde_json::from_str::<serde_json::Value>(&output).is_ok());
        }
    }
    // The result is larger than the pool.
    let streamed = printed(folder.path(), &["-m", "1m", "--format", "csv", "-c", "SELECT * FROM range(500000)"]);
    assert_eq!(streamed.lines().count(), 500_001);
}

#[test]
fn output_that_nobody_reads_ends_in_one_line_of_error() {
    let folder = tempfile::tempdir().unwrap();
    for args in [&["--gpu-info"][..], &["-c", "SELECT 1"], &["-q", "-c", "SELECT 1"], &["-q", "-c", "\\h"]] {
        let (_, unread) = std::io::pipe().unwrap();
        let output = shell(folder.path()).args(args).stdout(unread).output().unwrap();
        let errors = text(&output.stderr);
        assert!(!output.status.success() && errors.lines().count() == 1, "{args:?}: {errors}");
        assert!(errors.starts_with("Error: ") && errors.contains("Broken pipe"), "{args:?}: {errors}");
    }
}

fn run_piped(folder: &Path, script: &str) -> Output {
    let mut command = shell(folder);
    command.args(["-q", "--format", "csv"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn a_script_runs_alike_from_a_file_and_from_standard_input() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("other.sql"), "SELECT 3 AS c").unwrap();
    fs::write(folder.path().join("itself.sql"), "\\i itself.sql").unwrap();
    for (script, expected, error) in [
        ("SELECT 1 AS a; SELECT missing; SELECT 2 AS b;", "a\n1\nb\n2\n", "missing"),
        ("SELEC 1; SELECT 2 AS b; -- it's done", "b\n2\n", "SELEC"),
        ("\u{feff}SELECT 'é;' AS a;\r\n/* ; */ SELECT\r\n2 AS b\r\n", "a\né;\nb\n2\n", ""),
        ("-- one\r\nSELECT 1 AS a;\rSELECT length('--\r.') AS b;\r", "a\n1\nb\n4\n", ""),
        ("SELECT 1 AS a;\r-- and then\rSELECT 2;\r", "a\n1\n", "CR alone"),
        ("#!shell\rSELECT 2;\r", "", "CR alone"),
        ("SELECT 'one;\n-- two;\n\\q' AS a;", "a\n\"one;\n-- two;\n\\q\"\n", ""),
        ("SELECT 1 AS a; -- and then\n\\i other.sql\n\\q\nSELECT missing;", "a\n1\nc\n3\n", ""),
        ("SELECT 1 AS a; SELECT 'never closed;\nSELECT 2;", "a\n1\n", "Unterminated"),
        ("\\i itself.sql\n\\nothing", "", "include each other"),
    ] {
        fs::write(folder.path().join("script.sql"), script).unwrap();
        for output in
            [run_piped(folder.path(), script), run(folder.path(), &["-q", "--format", "csv", "-f", "script.sql"])]
        {
            assert_eq!(
                (text(&output.stdout).as_str(), output.status.success()),
                (expected, error.is_empty()),
                "{script}"
            );
            assert!(text(&output.stderr).contains(error), "{}", text(&output.stderr));
        }
    }
}

#[test]
fn startup_files_run_before_commands_and_reset_restores_defaults() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rc.sql"), "SET gpu_sort.min_rows = 7; SET gpu_sort.fallback = false;").unwrap();
    let show = "SHOW gpu_sort.min_rows; SHOW gpu_sort.fallback";
    let reset = "RESET gpu_sort.min_rows; RESET GPU_SORT.fallback";
    let output = printed(folder.path(), &["--format", "csv", "-r", "rc.sql", "-c", show, reset, show]);
    let values: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("gpu_sort.")).collect();
    assert_eq!(values, ["min_rows,7", "fallback,false", "min_rows,", "fallback,true"]);
    assert!(text(&run(folder.path(), &["-c", "RESET gpu_sort.colour"]).stderr).contains("the options are"));
}

#[test]
fn a_missing_gpu_is_reported_without_any_log_setting() {
    let folder = tempfile::tempdir().unwrap();
    let settings = "SET gpu_sort.min_rows = 0; SET gpu_sort.device = 999";
    let output = shell(folder.path())
        .env_remove("RUST_LOG")
        .args(["-c", settings, "SELECT * FROM range(9) ORDER BY -value"])
        .output()
        .unwrap();
    assert!(output.status.success() && text(&output.stderr).contains("no usable GPU"), "{}", text(&output.stderr));
}

#[test]
fn a_failure_over_a_csv_file_says_how_it_was_read_and_the_advice_works() {
    let folder = tempfile::tempdir().unwrap();
    let help_for = |contents: &str| {
        fs::write(folder.path().join("it's.csv"), contents).unwrap();
        let output = run(folder.path(), &["-c", "SELECT * FROM 'it''s.csv' ORDER BY 2"]);
        assert!(!output.status.success());
        text(&output.stderr)
    };
    assert!(help_for("Sales\ns,n\nb,2\n").contains("remove any title"));
    for (delimiter, in_sql) in [(';', "';'"), ('\t', r"E'\t'")] {
        let help = help_for(&"s,n\nb,2\na,1\n".replace(',', &delimiter.to_string()));
        assert!(help.contains(&format!("{:?} Utf8", format!("s{delimiter}n"))) && help.contains(in_sql), "{help}");
        let advice = help.lines().last().unwrap().replace("';'", in_sql);
        assert_eq!(
            printed(folder.path(), &["--format", "csv", "-c", &advice, "SELECT * FROM t ORDER BY 2"]),
            "s,n\na,1\nb,2\n"
        );
    }
}

#[test]
fn tpch_tables_need_no_files() {
    let folder = tempfile::tempdir().unwrap();
    let (nations, items) = (
        "SELECT n_name FROM tpch('nation') ORDER BY n_name DESC LIMIT 2",
        "SELECT count(*) AS n FROM tpch('lineitem', 0.01)",
    );
    let output = printed(folder.path(), &["--format", "csv", "-c", FORCE, nations, items]);
    assert_eq!(output, "n_name\nVIETNAM\nUNITED STATES\nn\n60175\n");
    for call in ["tpch()", "tpch('lineitems')", "tpch('part', 0)", "tpch('part', 'large')"] {
        assert!(
            text(&run(folder.path(), &["-c", &format!("FROM {call}")]).stderr).contains("as in tpch('lineitem', 1)")
        );
    }
}

#[test]
fn gpu_info_tests_the_device_or_says_how_to_get_one() {
    let folder = tempfile::tempdir().unwrap();
    let info = printed(folder.path(), &["--gpu-info"]);
    assert!(info.contains("Self-test: passed") && (device() == "emulator" || info.contains("GB/s up")), "{info}");
    let absent =
        Command::new(shell(folder.path()).get_program()).args(["--gpu-info", "--gpu-device", "999"]).output().unwrap();
    let advice = text(&absent.stdout);
    assert!(!absent.status.success() && advice.contains("no usable GPU") && advice.contains("nvidia-smi"), "{advice}");
}

#[cfg(unix)]
#[test]
fn on_a_terminal_a_long_sort_shows_progress_and_ctrl_c_keeps_the_shell() {
    use std::time::Duration;

    use nix::sys::signal::{Signal, kill};

    let (folder, terminal) = (tempfile::tempdir().unwrap(), nix::pty::openpty(None, None).unwrap());
    let end = || terminal.slave.try_clone().unwrap();
    let mut child = shell(folder.path()).env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
    drop(terminal.slave);
    let mut screen = File::from(terminal.master);
    let mut keyboard = screen.try_clone().unwrap();
    // Ending the shell ends a read that would wait for ever.
    let (pid, (exited, finished)) = (nix::unistd::Pid::from_raw(child.id() as i32), std::sync::mpsc::channel::<()>());
    std::thread::spawn(move || finished.recv_timeout(Duration::from_secs(60)).map_err(|_| kill(pid, Signal::SIGKILL)));
    let mut wait_for = |words: &str| {
        let (mut seen, mut bytes) = (String::new(), [0; 256]);
        while !seen.contains(words) {
            let count = screen.read(&mut bytes).unwrap_or_else(|error| panic!("{error} after {seen}"));
            seen += &text(&bytes[..count]);
        }
    };

    // Few rows pass the filter, so it would run for ever in little memory.
    let endless =
        "SELECT value FROM range(9000000000000000000) WHERE value < 1000000 OR value % 1000003 = 0 ORDER BY -value";
    writeln!(keyboard, "{FORCE}; SET datafusion.execution.target_partitions = 1; {endless};").unwrap();
    wait_for("rows in, reading, 0 rows out");
    kill(pid, Signal::SIGINT).unwrap();
    wait_for("^C");
    writeln!(keyboard, "SELECT 6 * 7 AS answer;").unwrap();
    wait_for("| 42");
    // This has no columns.
    writeln!(keyboard, "FROM range(100);").unwrap();
    wait_for("First 40 displayed");
    writeln!(keyboard, "\\q").unwrap();
    assert!(child.wait().unwrap().success());
    exited.send(()).unwrap();
}

#[cfg(unix)]
#[test]
fn a_signal_ends_a_write_and_leaves_no_file_that_a_reader_sees() {
    use std::os::unix::process::ExitStatusExt;

    use crate::parquet::{files_in, is_empty};

    let rows = "SELECT value, value % 3 AS p FROM range(1000000000000)";
    for (signal, number) in [("INT", 2), ("TERM", 15), ("KILL", 9)] {
        // The first is written as it is made, and the second spills.
        for order in ["value", "value % 1000"] {
            let folder = tempfile::tempdir().unwrap();
            let [spill, work, out] = ["spill", "work", "work/out"].map(|name| folder.path().join(name));
            [&spill, &work, &out].iter().for_each(|folder| fs::create_dir(folder).unwrap());
            let copy = format!("COPY ({rows} ORDER BY {order}) TO 'out/' STORED AS PARQUET");
            let small_files = "SET datafusion.execution.soft_max_rows_per_output_file = 10000";
            // Stock's sorts of several partitions may starve each other in so small a pool.
            let one_cpu_sort = "SET gpu_sort.device = 999; SET datafusion.execution.target_partitions = 1";
            let mut command = shell(&work);
            // NVIDIA's driver keeps a cache in the home folder.
            let home = tempfile::tempdir().unwrap();
            command.env("HOME", home.path()).env("TMPDIR", &spill).args([
                "-q",
                "-m",
                "40m",
                "-c",
                small_files,
                one_cpu_sort,
                &copy,
            ]);
            let mut child = command.stderr(Stdio::null()).spawn().unwrap();
            while files_in(folder.path()).len() < 3 {
                assert!(child.try_wait().unwrap().is_none());
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
            assert_eq!(child.wait().unwrap().signal(), Some(number));
            assert!(is_empty(&out), "{signal}");
            let entries = spill.read_dir().unwrap().chain(work.read_dir().unwrap());
            let left: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| *path != out).collect();
            assert!(signal == "KILL" || left.is_empty(), "{signal} under ORDER BY {order} has left {left:?}");
        }
    }
}

#[test]
fn the_folder_of_a_null_is_read_as_null() {
    let folder = tempfile::tempdir().unwrap();
    let rows = "SELECT value AS x, nullif(value % 3, 0)::INT AS n, CASE WHEN value < 4 THEN DATE '2024-02-29' END AS d FROM range(6)";
    let copy = format!("COPY ({rows} ORDER BY x DESC) TO 'h/' STORED AS PARQUET PARTITIONED BY (n, d)");
    let create =
        "CREATE EXTERNAL TABLE h (x BIGINT, n INT, d DATE) STORED AS PARQUET PARTITIONED BY (n, d) LOCATION 'h/'";
    printed(folder.path(), &["-c", &copy]);
    let all = "0,,2024-02-29 1,1,2024-02-29 2,2,2024-02-29 3,,2024-02-29 4,1, 5,2,";
    for (sql, expected) in [
        ("SELECT * FROM h ORDER BY x", all),
        ("SELECT * FROM 'h/' ORDER BY x", all),
        ("SELECT x FROM h WHERE n IS NULL ORDER BY x", "0 3"),
        ("SELECT x FROM h WHERE n < 2 ORDER BY x", "1 4"),
        ("SELECT x FROM 'h/' WHERE n <> '2' AND d IS NULL", "4"),
        ("SELECT x FROM h WHERE n = 2 OR x = 0 ORDER BY x", "0 2 5"),
        ("SELECT count(n), count(d), count(*), min(n) FROM h", "4,4,6,1"),
        ("SELECT count(*) FROM h", "6"),
        ("INSERT INTO h VALUES (6, 7, DATE '2025-01-01'); SELECT max(n) FROM h", "1 max(h.n) 7"),
    ] {
        let output = printed(folder.path(), &["--format", "csv", "-c", create, sql]);
        assert_eq!(output.lines().skip(1).collect::<Vec<_>>().join(" "), expected, "{sql}");
    }
}

#[test]
fn a_query_sees_the_files_that_the_statement_before_it_has_written() {
    let folder = tempfile::tempdir().unwrap();
    let copy = "COPY (SELECT value FROM range(3) ORDER BY 1 DESC) TO 'out/' STORED AS PARQUET";
    let count = "SELECT count(*) AS n FROM 'out/'";
    let output = printed(folder.path(), &["--format", "csv", "-c", copy, count, copy, count]);
    assert_eq!(output, "count\n3\nn\n3\ncount\n3\nn\n6\n");
}

#[test]
fn an_insert_of_arrows_own_format_that_fails_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let table = "CREATE EXTERNAL TABLE t (v BIGINT, p BIGINT) STORED AS ARROW PARTITIONED BY (p) LOCATION 'out/'";
    let insert = |rows| format!("INSERT INTO t SELECT 90000 / (90000 - value), value % 3 FROM range({rows})");
    assert!(!run(folder.path(), &["-c", table, "-c", &insert(100_000)]).status.success());
    assert_eq!(crate::parquet::files_in(folder.path()).len(), 0);
    assert!(
        printed(folder.path(), &["-c", table, "-c", &insert(77), "-c", "SELECT sum(v + p) FROM t"]).contains("153")
    );
}

#[test]
fn a_script_can_end_at_its_first_error() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("inner.sql"), "SELECT * FROM 'typo.parquet';\nSELECT 'goes on';\n").unwrap();
    fs::write(folder.path().join("outer.sql"), "\\i inner.sql\nSELECT 'goes on';\n").unwrap();
    let output = run(folder.path(), &["-q", "--stop-on-error", "-f", "outer.sql", "inner.sql"]);
    assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(1), ""));
    assert!(text(&output.stderr).contains("there is no file or folder typo.parquet"), "{}", text(&output.stderr));
}

#[test]
fn an_empty_result_is_still_a_document() {
    let folder = tempfile::tempdir().unwrap();
    for (format, expected) in [("csv", "a,b\n"), ("tsv", "a\tb\n"), ("json", "[]\n"), ("nd-json", "")] {
        assert_eq!(printed(folder.path(), &["--format", format, "-c", FORCE, "SELECT 1 a, 2 b WHERE false"]), expected);
    }
}

#[test]
fn a_folder_is_read_at_any_depth_without_its_hidden_files() {
    let folder = tempfile::tempdir().unwrap();
    for (path, id) in [("month=2/a.csv", 1), ("month=10/deeper/b.csv", 2), ("month=10/_tmp.csv", 4), (".c.csv", 8)] {
        let path = folder.path().join("ev").join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, format!("id\n{id}\n"))).unwrap();
    }
    for table in ["'ev/'", "'ev/**/*.csv'", "ev", "t"] {
        let (create, query) = (
            "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'ev'",
            format!("SELECT sum(id) s, max(month) m FROM {table}"),
        );
        assert_eq!(printed(folder.path(), &["--format", "csv", "-c", create, &query]), "s,m\n3,10\n");
    }
}
