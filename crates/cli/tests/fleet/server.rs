//! Debian's clickhouse-server on loopback, in a folder of its own. The benchmark uses this too.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Where `need_clickhouse` in `scripts/lib.sh` unpacks it, and where the package would put it.
const PLACES: [&str; 2] = [
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/clickhouse/usr/sbin/clickhouse-server"),
    "/usr/sbin/clickhouse-server",
];

/// The password of the users `writer` and `reader`. The user `default` has none.
pub const PASSWORD: &str = "open: sésame 42";

pub fn binary() -> Option<&'static str> {
    PLACES.into_iter().find(|place| Path::new(place).exists())
}

/// A port that is free, and that the kernel will not hand to a client while a server is being restarted.
pub fn free_port() -> u16 {
    use std::sync::atomic::{AtomicU32, Ordering};
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || {
        (12_000 + (std::process::id() % 200 * 100 + TRIED.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16
    };
    std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// The status line and the body of the answer to a statement.
pub fn post(port: u16, statement: &str) -> std::io::Result<(String, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(300)))?;
    let head = "POST /?insert_distributed_sync=1 HTTP/1.0\r\nContent-Length";
    stream.write_all(format!("{head}: {}\r\n\r\n{statement}", statement.len()).as_bytes())?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    let answer = String::from_utf8_lossy(&answer);
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
    Ok((head.lines().next().unwrap_or_default().into(), body.trim_end().into()))
}

pub struct Server {
    pub port: u16,
    folder: tempfile::TempDir,
    command: Command,
    process: Option<Child>,
}

impl Server {
    /// Two shards, which know themselves as the cluster `pair`.
    pub fn pair() -> [Self; 2] {
        let ports = [free_port(), free_port()];
        let shard =
            |port| format!("<shard><replica><host>127.0.0.1</host><port>{port}</port></replica></shard>");
        let cluster = format!("<remote_servers><pair>{}</pair></remote_servers>", ports.map(shard).concat());
        ports.map(|port| Self::with(port, &cluster))
    }

    /// Two replicas of one shard. They know themselves as the cluster `mirror`, and as `internal`, which has
    /// `internal_replication` on.
    #[allow(dead_code, reason = "the benchmark does not use it")]
    pub fn replicas() -> [Self; 2] {
        let ports = [free_port(), free_port()];
        let replicas = ports
            .map(|port| format!("<replica><host>127.0.0.1</host><port>{port}</port></replica>"))
            .concat();
        let clusters = format!(
            "<remote_servers><mirror><shard>{replicas}</shard></mirror>
             <internal><shard><internal_replication>true</internal_replication>{replicas}</shard></internal></remote_servers>"
        );
        ports.map(|port| Self::with(port, &clusters))
    }

    /// `native_port` is the one that shards reach each other by, and `more` goes into the configuration.
    pub fn with(native_port: u16, more: &str) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let user = |name: &str, password: &str, profile: &str| {
            format!(
                "<{name}><password>{password}</password><profile>{profile}</profile><quota>default</quota>
                 <networks><ip>127.0.0.1</ip></networks></{name}>"
            )
        };
        let users = [
            user("default", "", "default"),
            user("writer", PASSWORD, "default"),
            user("reader", PASSWORD, "readonly"),
        ];
        // A shard is otherwise given 50 ms to accept a connection.
        let patient = "<connect_timeout_with_failover_ms>20000</connect_timeout_with_failover_ms>";
        let configuration = format!(
            "<yandex>
               <logger><level>warning</level><console>1</console></logger>
               <listen_host>127.0.0.1</listen_host><http_port>{port}</http_port><tcp_port>{native_port}</tcp_port>
               <path>{}/</path><timezone>UTC</timezone><mark_cache_size>268435456</mark_cache_size>
               <profiles><default>{patient}</default><readonly>{patient}<readonly>1</readonly></readonly></profiles>
               <users>{}</users><quotas><default/></quotas>{more}
             </yandex>",
            folder.path().display(),
            users.concat(),
        );
        fs::write(folder.path().join("config.xml"), configuration).unwrap();
        let mut command = Command::new(binary().expect("clickhouse-server is not installed"));
        command.arg("--config-file").arg(folder.path().join("config.xml"));
        Self::of(command, port, folder)
    }

    /// Starts a command that answers as ClickHouse does on `port`.
    pub fn of(mut command: Command, port: u16, folder: tempfile::TempDir) -> Self {
        command.current_dir(folder.path()).env_clear().stdin(Stdio::null());
        let mut server = Self { port, folder, command, process: None };
        server.start();
        server
    }

    fn log(&self) -> PathBuf {
        self.folder.path().join("log")
    }

    pub fn start(&mut self) {
        let log = File::create(self.log()).unwrap();
        self.process = Some(self.command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        let start = Instant::now();
        while !post(self.port, "SELECT 1").is_ok_and(|(_, body)| body == "1") {
            let is_running = self.process.as_mut().unwrap().try_wait().unwrap().is_none();
            assert!(
                is_running && start.elapsed().as_secs() < 180,
                "{}",
                fs::read_to_string(self.log()).unwrap()
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().ok();
            process.wait().ok();
        }
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The answer to a statement that must succeed.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        let (status, body) = post(self.port, statement).unwrap();
        assert!(status.contains("200"), "{statement:.300}: {body}");
        body
    }

    #[track_caller]
    pub fn number(&self, query: &str) -> u64 {
        self.sql(query).parse().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
