//! Generates the list of built-in jobs from each family's `pub mod` lines, so that a job is
//! declared once. A macro could declare and list them together, but rustfmt does not find modules
//! inside a macro.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let jobs_directory = Path::new("src/jobs");
    let mut visit_calls = String::new();
    for family in read_module_names(&jobs_directory.join("mod.rs"), "mod ")? {
        let family_module = jobs_directory.join(&family).join("mod.rs");
        if !family_module.exists() {
            continue;
        }
        for module in read_module_names(&family_module, "pub mod ")? {
            let job_type = to_camel_case(&module);
            visit_calls += &format!("    visitor.visit::<{family}::{module}::{job_type}>();\n");
        }
    }
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let source = format!("{{\n{visit_calls}}}\n");
    fs::write(output_directory.join("visit_jobs.rs"), source)
}

/// Returns the names of the modules that `file` declares on lines that start with `prefix`.
fn read_module_names(file: &Path, prefix: &str) -> io::Result<Vec<String>> {
    println!("cargo::rerun-if-changed={}", file.display());
    let parse_name = |line: &str| Some(line.strip_prefix(prefix)?.split_once(';')?.0.to_owned());
    Ok(fs::read_to_string(file)?
        .lines()
        .filter_map(parse_name)
        .collect())
}

fn to_camel_case(name: &str) -> String {
    let capitalise = |word: &str| word[..1].to_uppercase() + &word[1..];
    name.split('_').map(capitalise).collect()
}
