//! Pinning a process affects all of its threads, so this test runs in a separate process.
#![cfg(target_os = "linux")]

use std::sync::mpsc;
use std::thread;

use runoff_workload::sys;

#[test]
fn pins_previously_started_threads() {
    let (sender, receiver) = mpsc::channel();
    let existing_thread = thread::spawn(move || {
        receiver.recv().unwrap();
        thread::available_parallelism().unwrap().get()
    });
    sys::pin_process(&[nix::sched::sched_getcpu().unwrap()]).unwrap();
    sender.send(()).unwrap();
    assert_eq!(existing_thread.join().unwrap(), 1);
}
