//! One of our operators as the source of the next, or of the Parquet writer.

mod plans;
mod property;
