//! A scheduler and executors as child processes on the loopback interface.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

const HOST: &str = "127.0.0.1";
const PATIENCE: Duration = Duration::from_secs(60);

/// Its processes end when it is dropped.
pub struct Cluster {
    pub url: String,
    port: u16,
    /// The scheduler, and then the executors.
    pub processes: Vec<Child>,
}

/// One task of a stage. Its times are in milliseconds.
#[derive(Debug)]
#[allow(dead_code, reason = "each program uses a part")]
pub struct Task {
    pub partitions: usize,
    pub rows: usize,
    pub start: usize,
    pub end: usize,
}

impl Cluster {
    pub fn start(mut scheduler: Command) -> io::Result<Self> {
        let [port] = free_ports()?;
        scheduler.args(["--bind-host", HOST, "--external-host", HOST, "--bind-port", &port.to_string()]);
        let mut cluster = Self { url: format!("df://{HOST}:{port}"), port, processes: Vec::new() };
        cluster.spawn(scheduler, port)?;
        Ok(cluster)
    }

    pub fn add_executor(&mut self, mut executor: Command, cores: usize, work_folder: &Path) -> io::Result<()> {
        let [data, control, health] = free_ports()?;
        executor.args(["--bind-host", HOST, "--external-host", HOST, "--scheduler-host", HOST]);
        executor.args(["--vcores", &cores.to_string()]).arg("--work-dir").arg(work_folder.join(data.to_string()));
        std::fs::create_dir_all(work_folder.join(data.to_string()))?;
        let ports = [
            ("--scheduler-port", self.port),
            ("--bind-port", data),
            ("--bind-grpc-port", control),
            ("--bind-health-port", health),
        ];
        executor.args(ports.map(|(flag, port)| format!("{flag}={port}")));
        self.spawn(executor, data)
    }

    /// The answer of the scheduler's REST API.
    pub fn get(&self, path: &str) -> io::Result<Value> {
        let mut connection = TcpStream::connect((HOST, self.port))?;
        write!(connection, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
        let answer = io::read_to_string(connection)?;
        Ok(serde_json::from_str(answer.split_once("\r\n\r\n").map_or("", |(_, body)| body))?)
    }

    /// The tasks of each stage of the latest job, from the first stage on.
    pub fn last_job(&self) -> io::Result<Vec<Vec<Task>>> {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let job =
            list(&self.get("/api/jobs")?).into_iter().max_by_key(|job| job["start_time"].as_u64()).unwrap_or_default();
        let mut stages =
            list(&self.get(&format!("/api/job/{}/stages", job["job_id"].as_str().unwrap_or_default()))?["stages"]);
        stages.sort_by_key(|stage| stage["stage_id"].as_str().and_then(|id| id.parse::<usize>().ok()));
        let task = |task: &Value| {
            let [rows, start, end] =
                ["output_rows", "start_exec_time", "end_exec_time"].map(|name| task[name].as_u64());
            Some(Task {
                partitions: list(&task["partition_id"]).len(),
                rows: rows? as usize,
                start: start? as usize,
                end: end? as usize,
            })
        };
        Ok(stages.iter().map(|stage| list(&stage["tasks"]).iter().filter_map(task).collect()).collect())
    }

    /// Returns once the process listens on `port`.
    fn spawn(&mut self, mut command: Command, port: u16) -> io::Result<()> {
        let (index, deadline) = (self.processes.len(), Instant::now() + PATIENCE);
        self.processes.push(command.spawn()?);
        while TcpStream::connect((HOST, port)).is_err() {
            if self.processes[index].try_wait()?.is_some() || Instant::now() > deadline {
                return Err(io::Error::other(format!("{command:?} did not start")));
            }
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            // One that has ended already is no trouble.
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

fn free_ports<const COUNT: usize>() -> io::Result<[u16; COUNT]> {
    let (mut ports, mut held) = ([0; COUNT], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind((HOST, 0))?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}
