//! The ways in which an operator's work on the GPU can end early.

use datafusion::common::DataFusionError;

use crate::device::DeviceError;
use crate::exec::cost::CpuReason;
use crate::options::GpuSortOptions;
use crate::table::TableError;

pub type ExecResult<T> = Result<T, ExecError>;

/// Why the GPU produced no output. Unless the query itself failed, the stock nodes can take over.
pub enum ExecError {
    /// The query fails wherever it runs.
    Query(DataFusionError),
    /// The GPU is missing, full or failing, or the input is past one of its limits.
    Gpu(TableError),
    /// DataFusion's memory pool has refused. The stock nodes may need less.
    PoolExhausted(DataFusionError),
    /// The CPU is the better choice.
    Declined(CpuReason),
}

impl ExecError {
    /// Whether the device ran out of room, so that fewer rows at a time may succeed.
    pub fn is_capacity_error(&self) -> bool {
        matches!(self, Self::Gpu(error) if error.is_capacity_error())
    }

    /// Whether the device or the memory pool ran out of room.
    pub fn is_out_of_room(&self) -> bool {
        self.is_capacity_error() || matches!(self, Self::PoolExhausted(_))
    }

    /// Whether nothing is broken, so that another way through the GPU may succeed.
    pub fn allows_retry(&self) -> bool {
        self.is_out_of_room() || matches!(self, Self::Declined(_))
    }

    /// For work that cannot be cut into parts. An input past its size limit goes to the CPU even without `fallback`.
    pub fn declined_if_out_of_room(self, what: &str) -> Self {
        match self {
            Self::Gpu(error) if error.is_capacity_error() => Self::Declined(format!("{what}: {error}").into()),
            Self::PoolExhausted(_) => Self::Declined(format!("{what} for DataFusion's memory pool").into()),
            other => other,
        }
    }

    /// A copy of the error, if the device has failed.
    pub fn device_fault(&self) -> Option<Self> {
        match self {
            Self::Gpu(TableError::Device(fault)) if !self.allows_retry() => Some(fault.clone().into()),
            _ => None,
        }
    }

    /// Why the CPU takes over, or else the error itself, if it has to end the work.
    pub fn into_cpu_reason(self, options: &GpuSortOptions) -> Result<CpuReason, Self> {
        match self {
            Self::Declined(reason) => Ok(reason),
            Self::Gpu(error) if options.fallback => Ok(error.to_string().into()),
            Self::PoolExhausted(_) if options.fallback => Ok("DataFusion's memory pool has no room to sort in".into()),
            fatal => Err(fatal),
        }
    }

    /// The error that a query ends with. `node` is the operator's name.
    pub fn into_query_error(self, node: &str) -> DataFusionError {
        match self {
            Self::Query(error) | Self::PoolExhausted(error) => error,
            Self::Gpu(error) if error.is_capacity_error() || matches!(error, TableError::Limit(_)) => {
                DataFusionError::ResourcesExhausted(format!("{node}: {error}"))
            }
            Self::Gpu(error) => DataFusionError::Execution(format!("{node}: {error}")),
            Self::Declined(reason) => DataFusionError::Internal(format!("{node} chose the CPU too late: {reason}")),
        }
    }
}

/// Carries the error of an expression through the table layer. It comes back as [`ExecError::Query`].
pub fn caller_error(error: DataFusionError) -> TableError {
    TableError::Caller(Box::new(error))
}

impl From<DataFusionError> for ExecError {
    fn from(error: DataFusionError) -> Self {
        Self::Query(error)
    }
}

impl From<TableError> for ExecError {
    fn from(error: TableError) -> Self {
        match error {
            TableError::Caller(error) => Self::Query(error.downcast().map_or_else(DataFusionError::External, |it| *it)),
            TableError::LeftToCpu(reason) => Self::Declined(reason.into()),
            other => Self::Gpu(other),
        }
    }
}

impl From<DeviceError> for ExecError {
    fn from(error: DeviceError) -> Self {
        Self::Gpu(error.into())
    }
}
