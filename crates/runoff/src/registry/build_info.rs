//! The identity of this executable. A run records it, so that a reader knows which build was
//! measured and `--resume` can reject a different build.

use anyhow::Result;
use runoff_harness::machine::has_custom_allocator;
use runoff_results::{BuildInfo, CompilerSettings};

/// The `-C` options of this crate. They apply to every job, because jobs are instantiated for each
/// runtime here.
const CODEGEN_OPTIONS: &[&str] = runoff_version::codegen_options!();

/// The last value of the option `name`, which is the one that rustc uses.
fn find_codegen_option(name: &str) -> Option<String> {
    let parse_value = |option: &&str| Some(option.strip_prefix(name)?.strip_prefix('=')?.into());
    CODEGEN_OPTIONS.iter().rev().find_map(parse_value)
}

pub fn read_build_info() -> Result<BuildInfo> {
    let compiled = CompilerSettings {
        opt_level: find_codegen_option("opt-level").unwrap_or("0".into()),
        // Cargo passes `embed-bitcode=no` unless link-time optimisation needs the bitcode.
        lto: find_codegen_option("embed-bitcode").is_none(),
        codegen_units: find_codegen_option("codegen-units"),
        target_cpu: find_codegen_option("target-cpu"),
        has_custom_allocator: has_custom_allocator(),
    };
    Ok(BuildInfo {
        version: env!("CARGO_PKG_VERSION").into(),
        commit: Some(env!("RUNOFF_COMMIT").to_owned()).filter(|commit| !commit.is_empty()),
        binary_hash: runoff_harness::hash_own_executable()?,
        compiler: env!("RUNOFF_COMPILER").into(),
        optimised: matches!(&*compiled.opt_level, "2" | "3") && !cfg!(debug_assertions),
        compiler_settings: Some(compiled),
    })
}
