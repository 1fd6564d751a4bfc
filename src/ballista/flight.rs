//! Sends a result to the client as it is stored.
//!
//! Ballista's own service decompresses each batch and compresses it again, on one thread. After a sort by ranges that
//! would be the query's longest step. This one speaks the same protocol, and hands every other request to Ballista's.
//!
//! Results with dictionaries, or with a batch of over 2 MiB when compressed, go Ballista's way too.

use std::path::{Component, Path, PathBuf};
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
    /// The file that `ticket` asks for, if it wants all of one.
    fn whole_file(&self, ticket: &Ticket) -> Option<PathBuf> {
        let Fetch::FetchPartition { job_id, stage_id, partition_id, file_id, layout, file_kind, byte_ranges, .. } =
            decode_protobuf(&ticket.ticket).ok()?;
        let path = create_shuffle_path(&self.work_dir, &job_id, stage_id, partition_id, file_id, false).ok()?;
        let is_whole = (layout, file_kind) == (ShuffleLayout::Passthrough, ShuffleFileKind::Data);
        (is_whole && byte_ranges.is_empty() && !is_sort_shuffle_output(&path)).then_some(path)
    }

    async fn stored(&self, ticket: &Ticket) -> Option<StoredStream> {
        let path = self.whole_file(ticket)?;
        tokio::task::spawn_blocking(move || StoredStream::open(&path)).await.ok()?
    }
}

/// Refuses a request for a file outside the work folder, which Ballista's service would send.
///
/// The job's name is the only text in a file's path. Bytes that are no request for a file are Ballista's to refuse.
fn check_path(request: &[u8]) -> Result<(), Status> {
    match decode_protobuf(request) {
        Ok(Fetch::FetchPartition { job_id, .. })
            if !Path::new(job_id.as_str()).components().all(|name| matches!(name, Component::Normal(_))) =>
        {
            Err(Status::permission_denied(format!(
                "the job {:?} is outside the executor's work folder",
                job_id.as_str()
            )))
        }
        _ => Ok(()),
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
        check_path(&request.get_ref().ticket)?;
        let Some(stored) = self.stored(request.get_ref()).await else { return self.stock.do_get(request).await };
        log::debug!("a result is sent as it is stored");
        Ok(Response::new(Box::pin(stored.into_messages().map_err(Status::from))))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        check_path(&request.get_ref().body)?;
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

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use ballista_core::serde::protobuf;
    use datafusion::arrow::datatypes::Schema;
    use datafusion::arrow::ipc::writer::StreamWriter;
    use prost::Message;
    use tonic::Code;

    use super::*;

    #[tokio::test]
    async fn only_files_in_the_work_folder_are_sent() {
        let root = tempfile::tempdir().unwrap();
        for job in ["work/job", "other"] {
            fs::create_dir_all(root.path().join(job).join("1/0")).unwrap();
            let file = File::create(root.path().join(job).join("1/0/data.arrow")).unwrap();
            StreamWriter::try_new(file, &Schema::empty()).unwrap().finish().unwrap();
        }
        let work_dir = root.path().join("work").display().to_string();
        let service = ResultService { stock: Stock::new(work_dir.clone()), work_dir };
        let absolute = root.path().join("other").display().to_string();

        for (job, refusal) in
            [("job", None), ("../other", Some(Code::PermissionDenied)), (&absolute, Some(Code::PermissionDenied))]
        {
            let fetch = protobuf::FetchPartition { job_id: job.into(), stage_id: 1, ..Default::default() };
            let action_type = Some(protobuf::action::ActionType::FetchPartition(fetch));
            let bytes = protobuf::Action { action_type, ..Default::default() }.encode_to_vec();
            let got = service.do_get(Request::new(Ticket::new(bytes.clone()))).await;
            assert_eq!(got.err().map(|status| status.code()), refusal, "{job}");
            let done = service.do_action(Request::new(Action::new("IO_BLOCK_TRANSPORT", bytes))).await;
            assert_eq!(done.err().map(|status| status.code()), refusal, "{job}");
        }
    }
}
