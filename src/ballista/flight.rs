//! Sends a result to the client as it is stored.
//!
//! Ballista's own service decompresses each batch and compresses it again, on one thread. After a sort by ranges that
//! would be the query's longest step. This one speaks the same protocol, and hands every other request to Ballista's.

use std::path::{Component, PathBuf};
use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, PollInfo, SchemaResult, Ticket,
};
use async_trait::async_trait;
use ballista_core::error::BallistaError;
use ballista_core::execution_plans::create_shuffle_path;
use ballista_core::execution_plans::sort_shuffle::is_sort_shuffle_output;
use ballista_core::serde::decode_protobuf;
use ballista_core::serde::scheduler::{Action as Fetch, ShuffleFileKind, ShuffleLayout};
use ballista_core::utils::create_grpc_server;
use ballista_executor::ArrowFlightServerProvider;
use ballista_executor::executor_process::ExecutorProcessConfig;
use ballista_executor::flight_service::BallistaFlightService as Stock;
use futures::TryStreamExt;
use tonic::{Request, Response, Status, Streaming};

use super::stored::StoredStream;

type Reply<T> = Result<Response<T>, Status>;

/// Starts the service, with the limits that Ballista's would have.
pub fn provider(config: &ExecutorProcessConfig) -> Arc<ArrowFlightServerProvider> {
    let (most_sent, most_received) = (config.grpc_max_encoding_message_size, config.grpc_max_decoding_message_size);
    Arc::new(move |work_dir, address, mut shutdown, grpc| {
        let service = FlightServiceServer::new(ResultService { stock: Stock::new(work_dir.clone()), work_dir })
            .max_encoding_message_size(most_sent as usize)
            .max_decoding_message_size(most_received as usize);
        tokio::spawn(async move {
            let serving = create_grpc_server(&grpc).add_service(service).serve_with_shutdown(address, shutdown.recv());
            serving.await.map_err(BallistaError::TonicError)
        })
    })
}

struct ResultService {
    stock: Stock,
    work_dir: String,
}

impl ResultService {
    /// The file in the work folder that `ticket` asks for, if it wants all of one.
    fn whole_file(&self, ticket: &Ticket) -> Option<PathBuf> {
        let Fetch::FetchPartition { job_id, stage_id, partition_id, file_id, layout, file_kind, byte_ranges, .. } =
            decode_protobuf(&ticket.ticket).ok()?;
        let path = create_shuffle_path(&self.work_dir, &job_id, stage_id, partition_id, file_id, false).ok()?;
        let mut below = path.strip_prefix(&self.work_dir).ok()?.components();
        let is_within = below.all(|name| matches!(name, Component::Normal(_)));
        let is_whole = (layout, file_kind) == (ShuffleLayout::Passthrough, ShuffleFileKind::Data);
        (is_within && is_whole && byte_ranges.is_empty() && !is_sort_shuffle_output(&path)).then_some(path)
    }

    async fn stored(&self, ticket: &Ticket) -> Option<StoredStream> {
        let path = self.whole_file(ticket)?;
        tokio::task::spawn_blocking(move || StoredStream::open(&path)).await.ok()?
    }
}

#[async_trait]
impl FlightService for ResultService {
    type DoActionStream = <Stock as FlightService>::DoActionStream;
    type DoExchangeStream = <Stock as FlightService>::DoExchangeStream;
    type DoGetStream = <Stock as FlightService>::DoGetStream;
    type DoPutStream = <Stock as FlightService>::DoPutStream;
    type HandshakeStream = <Stock as FlightService>::HandshakeStream;
    type ListActionsStream = <Stock as FlightService>::ListActionsStream;
    type ListFlightsStream = <Stock as FlightService>::ListFlightsStream;

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let Some(stored) = self.stored(request.get_ref()).await else { return self.stock.do_get(request).await };
        log::debug!("a result is sent as it is stored");
        Ok(Response::new(Box::pin(stored.into_messages().map_err(Status::from))))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        self.stock.do_action(request).await
    }

    async fn do_exchange(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        self.stock.do_exchange(request).await
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        self.stock.do_put(request).await
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        self.stock.get_flight_info(request).await
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        self.stock.get_schema(request).await
    }

    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        self.stock.handshake(request).await
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Self::ListActionsStream> {
        self.stock.list_actions(request).await
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        self.stock.list_flights(request).await
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        self.stock.poll_flight_info(request).await
    }
}
