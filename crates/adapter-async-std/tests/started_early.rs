//! async-std's executor is global, so this test needs its own process.

use runoff_adapter_async_std::AsyncStd;
use runoff_workload::send::Runtime;
use runoff_workload::{Adapter, Params, Setup, Unsupported};

#[test]
fn rejects_already_running_executor() {
    async_std::task::block_on(async_std::task::spawn(async {}));
    let setup = Setup {
        cpus: vec![0],
        settings: Params::defaults(AsyncStd::FACTS.settings).unwrap(),
    };
    let error = AsyncStd::run(&setup, |_| async {}).unwrap_err();
    assert!(error.is::<Unsupported>(), "{error}");
    assert!(error.to_string().contains("already running"), "{error}");
}
