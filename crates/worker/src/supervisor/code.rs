//! Finds the code that a server's processes run: each one's executable, and the scripts and archives on
//! its command line. The harness compares their contents between starts.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use procfs::process::{Process, Stat};
use runoff_protocol::{CodeFile, is_script, os};

/// Opens the code of `processes`, of which `listener_pid` owns the server's port. The path of an entry
/// is valid for as long as its file stays open, even if the process exits or calls `exec`.
pub fn open_code_files(
    processes: &[Stat],
    listener_pid: Option<i32>,
) -> (Vec<CodeFile>, Vec<File>) {
    let mut entries = Vec::new();
    let mut open_files = Vec::new();
    for process in processes {
        for (index, path) in list_code_paths(process.pid).iter().enumerate() {
            let Ok(file) = File::open(path) else {
                continue;
            };
            let mut roles = Vec::from_iter(get_file_name(&file).map(|name| format!("file {name}")));
            // This role also matches a temporary copy, whose name differs in each start.
            if listener_pid == Some(process.pid) {
                roles.push(format!("listener {index}"));
            }
            let path = os::get_descriptor_path(&file);
            entries.push(CodeFile { roles, path });
            open_files.push(file);
        }
    }
    (entries, open_files)
}

fn get_file_name(file: &File) -> Option<String> {
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    let name = path.file_name()?.to_string_lossy();
    Some(name.trim_end_matches(" (deleted)").into())
}

/// Lists the executable of process `pid`, then the scripts and archives among its arguments.
fn list_code_paths(pid: i32) -> Vec<PathBuf> {
    let proc_directory = PathBuf::from(format!("/proc/{pid}"));
    // A daemon may have left the directory in which it started, which the shell put in `PWD`.
    let environment = Process::new(pid).and_then(|process| process.environ());
    let start_directory = environment
        .ok()
        .and_then(|mut variables| variables.remove(std::ffi::OsStr::new("PWD")));
    let resolve = |argument: &str| match argument.strip_prefix('/') {
        Some(path) => Some(proc_directory.join("root").join(path)),
        None => Some(proc_directory.join("cwd").join(argument))
            .filter(|path| path.exists())
            .or_else(|| Some(Path::new(start_directory.as_ref()?).join(argument))),
    };
    let command_line = fs::read(proc_directory.join("cmdline")).unwrap_or_default();
    let command_line = String::from_utf8_lossy(&command_line);
    // A path may be the value of an option, or one entry of a class path.
    let scripts = command_line
        .split('\0')
        .skip(1)
        .flat_map(|argument| argument.split(['=', ':']))
        .filter_map(resolve)
        .filter(|path| is_script(path));
    [proc_directory.join("exe")]
        .into_iter()
        .chain(scripts)
        .collect()
}
