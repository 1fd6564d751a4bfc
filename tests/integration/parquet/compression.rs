//! Pages that the device compresses.

use super::inspect::inspect;
use super::{copy, writer_metric};
use crate::harness::*;

/// Two pages of each column. The last starts with a dictionary, which fills up.
pub const QUERY: &str = "SELECT value * value % 1999993 AS k, nullif(value * 977, value % 7 * 977) * 0.25 AS x, \
    'item ' || (CASE WHEN value < 5000 THEN value % 9 ELSE value * 7919 % 100003 END) AS s FROM range(22000) ORDER BY k";

/// The pages that the device has compressed, and the file's size.
async fn write(config: datafusion::prelude::SessionConfig, query: &str, codec: &str) -> (usize, u64) {
    let folder = tempfile::tempdir().unwrap();
    let [ours, stock] = ["ours", "stock"].map(|name| folder.path().join(name).with_extension("parquet"));
    let options = format!("OPTIONS ('format.compression' '{codec}', 'format.dictionary_page_size_limit' 2000)");
    let outcome = copy(&session(config), query, &ours, &options).await;
    copy(&stock_session(), query, &stock, &options).await;
    inspect(&ours).assert_holds_what(&stock);
    assert!(writer_metric(&outcome, "gpu_pages") > 0);
    (writer_metric(&outcome, "gpu_compressed_pages"), ours.metadata().unwrap().len())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_is_about_as_small_as_the_codecs_library_makes_it() {
    for codec in ["snappy", "zstd(3)"] {
        let (pages, size) = write(forced_config(), QUERY, codec).await;
        let on_host = write(forced_config().set_bool("gpu_sort.compress_pages", false), QUERY, codec).await;
        assert!(
            pages >= 3 && on_host.0 == 0 && size <= on_host.1 + on_host.1 / 20,
            "{codec}: {pages}, {size}, {on_host:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_host_takes_what_it_compresses_better_and_what_the_device_has_no_room_for() {
    // The library spans a long repeat with one match, where the device needs one for each stretch.
    let repeats = "SELECT repeat('ab', 200) || value FROM range(300) ORDER BY value DESC";
    assert_eq!(write(forced_config(), repeats, "zstd(3)").await.0, 0);
    // The library makes these clearly smaller.
    let multiples = "SELECT value * 2654435761 % 1999993 FROM range(20000) ORDER BY value DESC";
    assert_eq!(write(forced_config(), multiples, "zstd(3)").await.0, 0);
    assert_eq!(write(forced_config(), QUERY, "zstd(4)").await.0, 0);
    assert_eq!(write(forced_config().set_str("gpu_sort.device_memory_limit", "64M"), QUERY, "zstd(3)").await.0, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chunk_that_is_too_large_for_one_pass_takes_several() {
    let two_blocks = forced_config().set_str("gpu_sort.device_memory_limit", "1G");
    let query = "SELECT value * value % 1999993 FROM range(50000) ORDER BY value DESC";
    assert_eq!(write(two_blocks, query, "zstd(3)").await.0, 3);
}
