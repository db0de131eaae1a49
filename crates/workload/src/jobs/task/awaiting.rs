//! `task/await`: nested awaits that never suspend, compared with plain calls. It measures the cost
//! of async without a runtime, so all runtimes should tie.

use std::hint::black_box;

use crate::{About, Case, Category, Job, Kind, Param, Proof, Result, Root, Workers, job};

const ITERATIONS_PER_BATCH: u64 = 1000;
const NESTING_DEPTH: u64 = 8;

/// Defines each nesting level twice: as an async function and as a plain function.
macro_rules! define_nested_functions {
    ($awaited:ident $called:ident) => {
        async fn $awaited(number: u64) -> u64 {
            black_box(number) + 1
        }
        fn $called(number: u64) -> u64 {
            black_box(number) + 1
        }
    };
    ($awaited:ident $called:ident $next_awaited:ident $next_called:ident $($rest:ident)*) => {
        async fn $awaited(number: u64) -> u64 {
            $next_awaited(black_box(number)).await + 1
        }
        fn $called(number: u64) -> u64 {
            $next_called(black_box(number)) + 1
        }
        define_nested_functions!($next_awaited $next_called $($rest)*);
    };
}

define_nested_functions!(
    await_depth_8 call_depth_8 await_depth_7 call_depth_7 await_depth_6 call_depth_6
    await_depth_5 call_depth_5 await_depth_4 call_depth_4 await_depth_3 call_depth_3
    await_depth_2 call_depth_2 await_depth_1 call_depth_1
);

#[inline(never)]
fn run_nested_calls() -> u64 {
    (0..ITERATIONS_PER_BATCH).map(call_depth_8).sum()
}

/// Boxed, so that every runtime executes the same machine code.
#[inline(never)]
fn run_nested_awaits() -> std::pin::Pin<Box<dyn Future<Output = u64> + Send>> {
    Box::pin(async {
        let mut sum = 0;
        for number in 0..ITERATIONS_PER_BATCH {
            sum += await_depth_8(number).await;
        }
        sum
    })
}

pub struct Awaiting {
    uses_await: bool,
}

impl Job for Awaiting {
    const ABOUT: About = About {
        name: "task/await",
        measures: "Eight nested awaits that never suspend, or eight nested plain calls. The \
                   runtime is not involved, so all runtimes should tie; compare the two styles.",
        leaves_out: "Large futures and boxed ones. The compiler may inline either style.",
        operation: "descent",
        workers: Workers::Any,
        params: &[Param::new(
            "style",
            Kind::Choice(&["await", "call"]),
            "await",
            "whether each level awaits or calls the next",
        )],
    };
    const CATEGORY: Option<Category> = Some(Category::Tasks);

    fn new(case: &Case) -> Result<Self> {
        let uses_await = case.params.word("style") == "await";
        Ok(Self { uses_await })
    }

    fn expected(case: &Case) -> Proof {
        Proof::of(NESTING_DEPTH..NESTING_DEPTH + ITERATIONS_PER_BATCH).per_root(case)
    }
}

job!({
    impl Work for Awaiting {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            while root.next_batch().await.is_some() {
                let sum = if self.uses_await {
                    run_nested_awaits().await
                } else {
                    run_nested_calls()
                };
                root.prove(ITERATIONS_PER_BATCH, sum);
            }
            Ok(())
        }
    }
});
