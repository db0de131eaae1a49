//! Compares each adapter with the same code written directly on its runtime. Both run in one task
//! of one process, in shuffled pairs, so that only the adapter layer differs.

#[macro_use]
mod operations;
mod direct;
mod measurement;

use runoff_workload::{Adapter, Feature, Params, Result, Setup, sys};

/// The number of pairs of batches for each operation, excluding the warm-up pair.
const PAIR_COUNT: usize = 96;

macro_rules! compare_adapter {
    ($adapter:ty, $flavour:ident, $direct:ident) => {{
        use runoff_workload::$flavour::Runtime;
        define_adapter_operations!(via_adapter, $adapter, $flavour);
        let facts = <$adapter>::FACTS;
        let setup = Setup { cpus: vec![0], settings: Params::defaults(facts.settings)? };
        <$adapter>::run(&setup, move |_| async move {
            let mut cells = Vec::new();
            cells.push(compare_adapter!(@pairs $direct, spawn_tasks));
            cells.push(match facts.lacks.iter().any(|(feature, _)| *feature == Feature::Yield) {
                true => "none".into(),
                false => compare_adapter!(@pairs $direct, yield_tasks),
            });
            cells.push(compare_adapter!(@pairs $direct, cancel_timeouts));
            cells.push(compare_adapter!(@pairs $direct, exchange_messages));
            cells.push(compare_adapter!(@pairs $direct, serve_echo));
            println!("| {} | {} |", facts.name, cells.join(" | "));
        })?;
    }};
    (@pairs $direct:ident, $operation:ident) => {{
        let mut costs = measurement::PairedCosts::default();
        for batch_index in 0..2 * (PAIR_COUNT + 1) {
            let is_adapter = measurement::is_adapter_batch(batch_index);
            let start = measurement::CounterSnapshot::now();
            let operation_count = compare_adapter!(@copies $direct, $operation, (is_adapter, batch_index / 2 % 4), 0 1 2 3);
            costs.record_batch(is_adapter, start, operation_count);
        }
        costs.to_string()
    }};
    (@copies $direct:ident, $operation:ident, $choice:expr, $($copy:literal)*) => {
        match $choice {
            $((true, $copy) => via_adapter::$operation::<$copy>().await,
            (false, $copy) => direct::$direct::$operation::<$copy>().await,)*
            _ => unreachable!("there are no more copies"),
        }
    };
}

fn main() -> Result<()> {
    sys::pin_current_thread(&[0])?;
    println!(
        "Direct time for one operation; adapter over direct, with its 95% interval; added allocations\n"
    );
    println!(
        "| Runtime | Spawn | Yield | Timer | Channel | Echo |\n| --- | --- | --- | --- | --- | --- |"
    );
    compare_adapter!(runoff_adapter_tokio::Tokio, send, on_tokio);
    compare_adapter!(runoff_adapter_tokio::TokioLocal, send, on_tokio);
    compare_adapter!(runoff_adapter_async_std::AsyncStd, send, on_async_std);
    compare_adapter!(runoff_adapter_smol::Smol, send, on_smol);
    compare_adapter!(runoff_adapter_glommio::Glommio, local, on_glommio);
    compare_adapter!(runoff_adapter_monoio::Monoio, local, on_monoio);
    compare_adapter!(runoff_adapter_compio::Compio, local, on_compio);
    Ok(())
}
