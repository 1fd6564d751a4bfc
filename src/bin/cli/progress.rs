//! A line on the terminal that follows a long sort, and is gone before the result is printed.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::task::ready;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use crate::phase::{ProgressLine, sorts_of};

const REDRAW: Duration = Duration::from_millis(100);

/// Marks the configuration of a query whose rows are printed as they come. Its line goes at the first batch.
pub struct RowsArePrintedAtOnce;

/// Wraps a finished plan, so that `EXPLAIN` shows nothing of it.
#[derive(Debug)]
pub struct ShowProgress;

#[async_trait]
impl QueryPlanner for ShowProgress {
    async fn create_physical_plan(&self, query: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = DefaultPhysicalPlanner::default().create_physical_plan(query, session).await?;
        if sorts_of(&plan).is_empty() || plan.boundedness().is_unbounded() {
            return Ok(plan);
        }
        let schema = plan.schema();
        let line = Arc::default();
        let watched =
            |partition| Watched { plan: Arc::clone(&plan), schema: plan.schema(), partition, line: Arc::clone(&line) };
        let partitions = (0..plan.output_partitioning().partition_count()).map(|it| Arc::new(watched(it)) as _);
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions.collect(), None, [], false, None)?))
    }
}

/// One partition of the plan. The line stays for as long as any is running.
#[derive(Debug)]
struct Watched {
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    partition: usize,
    line: Arc<Mutex<Weak<Line>>>,
}

impl PartitionStream for Watched {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut shared = self.line.lock();
        let line = shared.upgrade().unwrap_or_else(|| Arc::new(Line::follow(Arc::clone(&self.plan))));
        *shared = Arc::downgrade(&line);
        let mut line = Some(line);
        let ends_at_first_batch = context.session_config().get_extension::<RowsArePrintedAtOnce>().is_some();
        let mut batches = stream::once(future::ready(self.plan.execute(self.partition, context))).try_flatten();
        let watched = stream::poll_fn(move |cx| {
            let next = ready!(batches.poll_next_unpin(cx));
            if ends_at_first_batch {
                line.iter().for_each(|line| line.erase());
            }
            line.take_if(|_| next.is_none());
            next.into()
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), watched))
    }
}

/// Erased by the time that its drop returns.
#[derive(Debug)]
struct Line(Mutex<Option<(Sender<()>, JoinHandle<()>)>>);

impl Line {
    fn follow(plan: Arc<dyn ExecutionPlan>) -> Self {
        let (running, stopped) = mpsc::channel();
        // A thread of its own, since the runtime's workers may all be sorting.
        let painter = thread::spawn(move || {
            let mut line = ProgressLine::start();
            while stopped.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                line.draw(Some(&plan));
            }
        });
        Self(Mutex::new(Some((running, painter))))
    }

    fn erase(&self) {
        if let Some((running, painter)) = self.0.lock().take() {
            drop(running);
            let _ = painter.join();
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.erase();
    }
}
