//! `tpch('lineitem', 10)`: a TPC-H table at a scale factor, generated as it is read.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, stream};
use tpchgen::generators::*;
use tpchgen_arrow::*;

/// The generators divide by the number of suppliers, and overflow beyond the largest that TPC-H defines.
const SCALES: std::ops::RangeInclusive<f64> = 0.001..=100_000.0;

/// Takes the scale factor, the part counted from 1, the number of parts, and the rows of a batch.
type Generate = fn(f64, i32, i32, usize) -> Box<dyn RecordBatchIterator>;

macro_rules! generate {
    ($batches:ident, $rows:ident) => {
        |scale, part, parts, rows| Box::new($batches::new($rows::new(scale, part, parts)).with_batch_size(rows))
    };
}

/// Each with whether it can be generated in parts.
const TABLES: [(&str, bool, Generate); 8] = [
    ("customer", true, generate!(CustomerArrow, CustomerGenerator)),
    ("lineitem", true, generate!(LineItemArrow, LineItemGenerator)),
    ("nation", false, generate!(NationArrow, NationGenerator)),
    ("orders", true, generate!(OrderArrow, OrderGenerator)),
    ("part", true, generate!(PartArrow, PartGenerator)),
    ("partsupp", true, generate!(PartSuppArrow, PartSuppGenerator)),
    ("region", false, generate!(RegionArrow, RegionGenerator)),
    ("supplier", true, generate!(SupplierArrow, SupplierGenerator)),
];

#[derive(Debug)]
pub struct Tpch;

impl TableFunctionImpl for Tpch {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let ((has_parts, generate), scale) = parse(args.exprs()).ok_or_else(|| {
            let names = TABLES.map(|(name, ..)| name).join(", ");
            plan_datafusion_err!(
                "tpch takes a table's name ({names}) and perhaps a scale factor from {} to {}, as in tpch('lineitem', 1)",
                SCALES.start(),
                SCALES.end()
            )
        })?;
        let parts = if has_parts { args.session().config().target_partitions() as i32 } else { 1 };
        let schema = Arc::clone(generate(scale, 1, parts, 1).schema());
        let part = |part| Arc::new(Part { generate, scale, part, parts, schema: Arc::clone(&schema) }) as _;
        Ok(Arc::new(StreamingTable::try_new(Arc::clone(&schema), (1..=parts).map(part).collect())?))
    }
}

fn parse(args: &[Expr]) -> Option<((bool, Generate), f64)> {
    let (name, scale) = match args {
        [name] => (name, ScalarValue::from(1.0)),
        [name, scale] => (name, scale.as_literal()?.cast_to(&DataType::Float64).ok()?),
        _ => return None,
    };
    let name = name.as_literal()?.try_as_str()??;
    let &(_, has_parts, generate) = TABLES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name))?;
    Some(((has_parts, generate), f64::try_from(scale).ok().filter(|scale| SCALES.contains(scale))?))
}

#[derive(Debug)]
struct Part {
    generate: Generate,
    scale: f64,
    part: i32,
    parts: i32,
    schema: SchemaRef,
}

impl PartitionStream for Part {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = (self.generate)(self.scale, self.part, self.parts, context.session_config().batch_size());
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), stream::iter(batches).map(Ok)))
    }
}
