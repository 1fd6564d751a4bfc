//! One of DataFusion's aggregates with corrected accumulators. It has stock's name, and is planned as stock's.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::median::Median;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, SetMonotonicity, Signature,
};
use datafusion::physical_expr::PhysicalSortExpr;

use super::{checked_sums, float_extremes, quantiles};
use crate::functions::{Collected, first_argument};

/// Its state is stock's, unless it is a sum.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct GroupAggregate(pub AggregateUDF);

impl GroupAggregate {
    fn is_sum(&self) -> bool {
        self.0.inner().is::<Sum>()
    }
}

impl AggregateUDFImpl for GroupAggregate {
    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if let Some(finish) = quantiles::finish(&self.0, &args) {
            return Ok(Collected::new(Median::new().accumulator(first_argument(args))?, finish));
        }
        if self.is_sum() {
            match (checked_sums::checked_sum(args.return_type()), checked_sums::of_list(args.return_type())) {
                (Some(sum), _) if !args.is_distinct => return Ok(sum),
                (_, Some(finish)) => return Ok(Collected::new(self.0.accumulator(args)?, finish)),
                _ => {}
            }
        }
        if args.is_distinct && args.is_reversed {
            // Stock sorts a distinct list at the end, by the order as the optimizer has reversed it, and does not turn it back.
            let order_bys: Vec<_> = args.order_bys.iter().map(PhysicalSortExpr::reverse).collect();
            return self.0.accumulator(AccumulatorArgs { order_bys: &order_bys, is_reversed: false, ..args });
        }
        self.0.accumulator(args)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        if let Some(finish) = quantiles::finish(&self.0, &args) {
            return Ok(Collected::new(Median::new().create_groups_accumulator(first_argument(args))?, finish));
        }
        let sums = checked_sums::of_groups(args.return_type()).filter(|_| self.is_sum());
        let corrected = sums.or_else(|| float_extremes::accumulator(&self.0, args.return_type()));
        corrected.map_or_else(|| self.0.create_groups_accumulator(args), Ok)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let counts_wraps = self.is_sum() && !args.is_distinct && checked_sums::of_groups(args.return_type()).is_some();
        let wraps =
            counts_wraps.then(|| Field::new(format_state_name(args.name, "wraps"), DataType::Int64, false).into());
        Ok(self.0.state_fields(args)?.into_iter().chain(wraps).collect())
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.0.reverse_udf() {
            ReversedUDAF::Reversed(stock) => ReversedUDAF::Reversed(Arc::new(Self(Arc::unwrap_or_clone(stock)).into())),
            other => other,
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(fields)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn with_beneficial_ordering(self: Arc<Self>, is_ordered: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(self.0.clone().with_beneficial_ordering(is_ordered)?.map(|stock| Arc::new(Self(stock)) as _))
    }

    fn is_descending(&self) -> Option<bool> {
        self.0.is_descending()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn set_monotonicity(&self, data_type: &DataType) -> SetMonotonicity {
        self.0.inner().set_monotonicity(data_type)
    }
}
