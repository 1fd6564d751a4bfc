//! Why a node is left to DataFusion.

use datafusion::common::DataFusionError;

/// In words for the user.
#[derive(Debug)]
pub struct Refusal(pub String);

pub type Translated<T> = Result<T, Refusal>;

pub fn refuse<T>(reason: impl Into<String>) -> Translated<T> {
    Err(Refusal(reason.into()))
}

/// The stock nodes will report the error, if it is one for them too.
impl From<DataFusionError> for Refusal {
    fn from(error: DataFusionError) -> Self {
        Self(error.strip_backtrace())
    }
}
