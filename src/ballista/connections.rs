//! Reuses connections to other executors. Ballista's own pool is private, and goes with its default engine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::GrpcClientConfig;
use parking_lot::Mutex;

type Peer = (String, u16, GrpcClientConfig);

struct Idle {
    peer: Peer,
    client: BallistaClient,
    since: Instant,
}

/// Connections that have lain idle for too long are closed when the next one is wanted.
pub struct Connections {
    max_idle: Duration,
    idle: Arc<Mutex<Vec<Idle>>>,
}

impl Connections {
    pub fn new(max_idle: Duration) -> Self {
        Self { max_idle, idle: Arc::default() }
    }

    fn take(&self, peer: &Peer) -> Option<BallistaClient> {
        let mut idle = self.idle.lock();
        let newest = idle.iter().rposition(|idle| idle.peer == *peer)?;
        Some(idle.remove(newest).client)
    }
}

impl std::fmt::Debug for Connections {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} idle connections", self.idle.lock().len())
    }
}

#[async_trait]
impl BallistaClientPool for Connections {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        endpoint: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        self.evict_idle().await;
        let peer = (host.to_owned(), port, config.clone());
        let client = match self.take(&peer) {
            Some(client) => client,
            None => {
                let connect = BallistaClient::try_new(
                    host,
                    port,
                    config.max_message_size,
                    config.use_tls,
                    endpoint,
                    config.io_retries_times,
                    config.io_retry_wait_time_ms,
                    config.initial_connection_window_size,
                    config.initial_stream_window_size,
                );
                connect.await?
            }
        };
        let idle = Arc::clone(&self.idle);
        Ok(PooledClient::new(
            client,
            Box::new(move |client| idle.lock().push(Idle { peer, client, since: Instant::now() })),
        ))
    }

    async fn evict_idle(&self) {
        self.idle.lock().retain(|idle| idle.since.elapsed() < self.max_idle);
    }
}
