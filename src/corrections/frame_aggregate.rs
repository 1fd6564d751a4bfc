//! What a window needs of an accumulator.

use std::fmt::Debug;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

/// The aggregate of a frame. Rows leave in the order in which they have entered.
pub trait FrameAggregate: Debug + Send + Sync + Sized + 'static {
    fn enter(&mut self, rows: &[ArrayRef]) -> Result<()>;
    fn leave(&mut self, rows: &[ArrayRef]) -> Result<()>;
    fn result(&mut self) -> Result<ScalarValue>;

    fn boxed(self) -> Box<dyn Accumulator> {
        Box::new(InWindow(self))
    }
}

#[derive(Debug)]
struct InWindow<T>(T);

impl<T: FrameAggregate> Accumulator for InWindow<T> {
    fn update_batch(&mut self, rows: &[ArrayRef]) -> Result<()> {
        self.0.enter(rows)
    }

    fn retract_batch(&mut self, rows: &[ArrayRef]) -> Result<()> {
        self.0.leave(rows)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.result()
    }

    // DataFusion's windows reserve no memory, and so never ask.
    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("the aggregate of a frame has no partial state")
    }

    fn merge_batch(&mut self, _states: &[ArrayRef]) -> Result<()> {
        internal_err!("the aggregate of a frame has no partial state")
    }
}
