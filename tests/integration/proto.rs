//! Round trips through `datafusion-proto`.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::GpuSortCodec;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{
    ComposedPhysicalExtensionCodec, DefaultPhysicalExtensionCodec, PhysicalExtensionCodec,
};

use crate::harness::*;
use crate::parquet::{files_in, is_empty};

/// The plan of `sql`, after a round trip.
pub async fn received_plan(session: &SessionContext, sql: &str) -> Arc<dyn ExecutionPlan> {
    let codec = GpuSortCodec::new();
    let bytes = physical_plan_to_bytes_with_extension_codec(plan(session, sql).await, &codec).unwrap();
    physical_plan_from_bytes_with_extension_codec(&bytes, &session.task_ctx(), &codec).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn plans_survive_a_round_trip() {
    let session = session(forced_config());
    let composed = ComposedPhysicalExtensionCodec::new(vec![
        Arc::new(DefaultPhysicalExtensionCodec {}),
        Arc::new(GpuSortCodec::new()),
    ]);
    for codec in [&GpuSortCodec::new() as &dyn PhysicalExtensionCodec, &composed] {
        for sql in [
            "SELECT s, id FROM t ORDER BY s DESC, id",
            "SELECT * FROM t ORDER BY k NULLS FIRST, id LIMIT 70 OFFSET 5",
            "SELECT id, rank() OVER (PARTITION BY k ORDER BY s) FROM t ORDER BY id",
            "SELECT id, median(id) OVER (PARTITION BY k ORDER BY s) FROM t ORDER BY id",
            "SELECT id, sum(id) FILTER (WHERE k > 9) OVER (ORDER BY s), lag(k) IGNORE NULLS OVER (ORDER BY id) FROM t ORDER BY id",
            "SELECT id, lag(k, 2) OVER w, nth_value(k, 2) OVER w, first_value(k) IGNORE NULLS OVER w, \
             lag(k) OVER r, nth_value(k, 2) OVER r, first_value(k) IGNORE NULLS OVER r FROM t \
             WINDOW w AS (ORDER BY id ROWS 3 PRECEDING), r AS (ORDER BY id DESC ROWS 3 PRECEDING) ORDER BY id",
            "SELECT * FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY s, id) = 2 ORDER BY id",
            "SELECT DISTINCT ON (k) k, s FROM t ORDER BY k, id DESC",
            "SELECT k, median(id), sum(id), count(DISTINCT s), array_agg(id ORDER BY s DESC, id) FROM t GROUP BY k ORDER BY k",
            "SELECT k, array_agg(id ORDER BY id), array_agg(s ORDER BY id DESC) FROM t GROUP BY k ORDER BY k",
            "SELECT k, first_value(id ORDER BY struct(s, id) DESC) FROM t GROUP BY k ORDER BY k",
            "SELECT id FROM t ORDER BY abs(id - (SELECT max(k) FROM t)), id",
        ] {
            let direct = run_beside_stock(&session, 1000, sql).await;
            let bytes = physical_plan_to_bytes_with_extension_codec(plan(&session, sql).await, codec).unwrap();
            let decoded = physical_plan_from_bytes_with_extension_codec(&bytes, &session.task_ctx(), codec).unwrap();
            let outcome = execute(&session, decoded).await.unwrap();
            assert_eq!((outcome.plan_text(), outcome.placement()), (direct.plan_text(), direct.placement()));
            outcome.assert_same_rows(&direct);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_that_stays_on_the_cpu_keeps_its_corrections_and_modifiers() {
    let session = session(cpu_config());
    let rows = "(VALUES (1, 1e300), (2, 1.0), (3, NULL), (4, 2.0), (5, 4.0)) AS v(i, x)";
    for (function, expected) in [
        ("sum(x) OVER (ORDER BY i ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)", ["1e300", "1e300", "1.0", "2.0", "6.0"]),
        ("lead(x, 2) IGNORE NULLS OVER (ORDER BY i)", ["2.0", "4.0", "4.0", "NULL", "NULL"]),
        ("sum(x) FILTER (WHERE i > 1) OVER ()", ["7.0"; 5]),
    ] {
        // The device has no bit_xor, so the whole node stays with stock.
        let window = function.split_once(" OVER ").unwrap().1;
        let sql = format!("SELECT bit_xor(i) OVER {window}, {function} FROM {rows} ORDER BY i");
        let decoded = received_plan(&session, &sql).await;
        assert_eq!(execute(&session, decoded).await.unwrap().last_column(), expected, "{function}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_by_a_stock_sink_arrives_staged() {
    let config = cpu_config().with_target_partitions(1).with_batch_size(50);
    let session = session(config.set_usize("datafusion.execution.soft_max_rows_per_output_file", 50));
    for format in ["PARQUET", "CSV", "JSON"] {
        let folder = tempfile::tempdir().unwrap();
        let write = async |rows: usize| {
            let query = format!("SELECT 1 / (value - 5000) AS x FROM range({rows})");
            let copy = format!("COPY ({query}) TO '{}/' STORED AS {format}", folder.path().display());
            execute(&session, received_plan(&session, &copy).await).await
        };
        assert!(write(6000).await.is_err_and(|error| error.to_string().contains("Divide by zero")));
        assert!(is_empty(folder.path()), "{format}");
        assert_eq!(write(500).await.unwrap().last_column(), ["500"]);
        assert!(files_in(folder.path()).len() > 1, "{format}");
    }
}
