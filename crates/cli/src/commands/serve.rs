//! `runoff serve`: runs one job's server for external clients, so that another tool's results can be
//! compared with runoff's.

use std::net::{SocketAddr, ToSocketAddrs};
use std::process::ExitCode;

use anyhow::{Result, bail};
use itertools::Itertools;
use runoff_harness::{ProcessRunner, interrupt};
use runoff_results::RunOptions;
use runoff_workload::call::Version;
use runoff_workload::{Method, Traffic};

use super::single_case::SingleCaseArgs;
use crate::measurement::CommandContext;
use crate::output::{print_stderr, print_stdout};
use crate::progress::LoggingArgs;

#[derive(clap::Args)]
pub struct ServeArgs {
    #[command(flatten)]
    case: SingleCaseArgs,

    /// The listen address with its port, or only a port on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_listen_address)]
    listen: SocketAddr,

    #[command(flatten)]
    logging: LoggingArgs,
}

fn parse_listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let addresses = match text.trim_start_matches(':').parse::<u16>() {
        Ok(port) => ("127.0.0.1", port).to_socket_addrs(),
        Err(_) => text.to_socket_addrs(),
    };
    addresses
        .ok()
        .and_then(|mut addresses| addresses.next())
        .ok_or("expected a port, or an address such as 0.0.0.0:8080")
}

pub fn serve_job(args: &ServeArgs, context: CommandContext<'_>) -> Result<ExitCode> {
    args.logging.configure_logging();
    // A mock backend may share the workers' CPUs, because nothing is measured.
    let options = RunOptions {
        oversubscribe: true,
        ..RunOptions::default()
    };
    let (plan, resources) = args.case.plan_case(context, options)?;
    let case = &plan.cases[0];
    let subject = &plan.subjects[0];
    let job = &case.job;
    let mut runner = ProcessRunner::new(&resources, &plan.options);
    let job_instance = runner.get_job_instance(case)?;
    let Method::Served(Traffic { protocol, .. }) = &job_instance.plan.method else {
        bail!(
            "{job} is not a server; `runoff list net/ web/ mixed/service mixed/log` lists the server jobs"
        );
    };
    interrupt::install_handlers()?;
    let server = runner.start_process(case, subject, Some(args.listen))?;
    let address = server.get_address().to_string();
    let url = protocol.url(server.get_address());
    // Scripts expect a plain address, not a URL, from servers other than the web/ jobs.
    let is_web = protocol.get_first_call().is_some();
    print_stdout(url.as_ref().filter(|_| is_web).unwrap_or(&address))?;
    let endpoint = url.unwrap_or(address);
    print_stderr(&format!(
        "{job} on {} at {endpoint}; Ctrl-C stops it",
        subject.name
    ));
    if let Some(call) = protocol.get_first_call() {
        let insecure_flag = call.tls.then_some("-k");
        let version_flag = (call.version == Version::H2).then_some("--http2-prior-knowledge");
        let body_flag = (!call.body.bytes.is_empty()).then_some("-d '{}'");
        let curl_arguments = [insecure_flag, version_flag, body_flag, Some(&endpoint)]
            .into_iter()
            .flatten()
            .join(" ");
        print_stderr(&format!("Try it with: curl {curl_arguments}"));
    }
    Err(server.serve_until_error(|errors| print_stderr(&errors)))
}
