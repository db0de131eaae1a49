//! The scenarios verify their outcome despite one stall of the machine, and still detect a faulty runtime.

use libtest_mimic::Trial;

use crate::run_one_round;
use crate::support::{assert_contains, assert_verified, collect_tests};

const KITCHEN_CASE: &str = "scenario/kitchen --set unit=2ms --set mode=concurrent";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![scenarios_tolerate_one_stall, kitchen_detects_faulty_timers]
}

fn scenarios_tolerate_one_stall() {
    for case in [
        KITCHEN_CASE,
        "scenario/kitchen --set unit=2ms --set mode=cancelled",
        "scenario/chess --set boards=3 --set moves=2",
        "scenario/crawl --set sites=5 --set delay=1ms --set timeout=50ms",
    ] {
        let output = run_one_round(&format!("{case} --runtime faulty:fault=stall"));
        assert_verified(&output.expect_exit_code(0).read_cells());
    }
}

fn kitchen_detects_faulty_timers() {
    for fault in ["early_timers", "blocking_timers"] {
        let output = run_one_round(&format!("{KITCHEN_CASE} --runtime faulty:fault={fault}"));
        assert_contains(
            &output.expect_exit_code(1).read_cells()[0]["reason"],
            "wrong checksum",
        );
    }
}
