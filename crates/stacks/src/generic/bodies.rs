//! Instantiates the `web/` jobs and the readiness-based native server for one runtime.

use runoff_workload::body::{self, BRIDGE_FACT, Body, BodyKind, format_bridge_label};
use runoff_workload::{EntryPoint, FutureExt, Job, Params, Result, Root, TrialState};

use super::api::{Runtime, accept_each, write_logs};
use super::connection_pool::ConnectionPool;
use super::gateway_handler::GatewayHandler;
use super::server::{Bridge, BridgeDescription, serve_http};
use crate::gateway::Gateway;
use crate::hello::{Hello, create_hello_response};
use crate::native::readiness::{self, DESCRIPTION, PollStream};
use crate::native::{self, HttpResponder, NativeServer, NativeServerConfig};

/// Returns the bodies of the `web/` jobs on the runtime `R`, through the bridge `B`. `R` and `B`
/// differ only where two subjects start the same runtime in different ways. With `SHARES_POOL`,
/// tasks move between workers, so the workers share one connection pool.
pub fn create_bridged_bodies<R: Runtime, B: Bridge, const SHARES_POOL: bool>() -> Vec<Body> {
    let entry_points: [(_, EntryPoint); _] = [
        (Hello::ABOUT.name, run_hello::<R, B>),
        (Gateway::ABOUT.name, run_gateway::<R, B, SHARES_POOL>),
    ];
    let format_crates = |crates: &[(&str, &str)]| {
        Vec::from_iter(
            crates
                .iter()
                .map(|(name, version)| format!("{name} {version}")),
        )
        .join(", ")
    };
    let libraries = format_crates(runoff_version::linked!(hyper, rustls));
    let create_note = |label: String, bridge: BridgeDescription| {
        (
            label,
            format!(
                "{} to {libraries}; {}",
                format_crates(bridge.crates),
                bridge.copy_behavior
            ),
        )
    };
    let mut notes = vec![create_note(BRIDGE_FACT.into(), B::DESCRIPTION)];
    notes.extend(
        B::ALTERNATIVE.map(|(value, bridge)| create_note(format_bridge_label(value), bridge)),
    );
    let create_body = |(job, entry)| Body {
        job,
        runtime: R::FACTS,
        entry,
        kind: BodyKind::Bridged(notes.clone()),
    };
    entry_points.map(create_body).into()
}

fn run_hello<R: Runtime, B: Bridge>(stage: &'static TrialState) -> Result<()> {
    let job = body::create_job::<Hello>(stage)?;
    R::run(&stage.setup, move |index| {
        body::run_root(stage, index, move |root| {
            serve_hello::<B>(job, &stage.setup.settings, root)
        })
    })
}

async fn serve_hello<B: Bridge>(
    job: &'static Hello,
    runtime_settings: &'static Params,
    root: Root,
) -> Result<()> {
    serve_http::<B, _>(root, &job.settings, runtime_settings, |_| async {
        Ok(create_hello_response())
    })
    .await
}

fn run_gateway<R: Runtime, B: Bridge, const SHARES_POOL: bool>(
    stage: &'static TrialState,
) -> Result<()> {
    let job = body::create_job::<Gateway>(stage)?;
    let worker_count = stage.case.workers;
    let pool_count = if SHARES_POOL { 1 } else { worker_count };
    let pools = (0..pool_count).map(|_| {
        ConnectionPool::<B>::new(
            job.upstream_address,
            job.max_connections_per_worker * worker_count / pool_count,
            &stage.setup.settings,
        )
    });
    let pools: &[_] = Vec::from_iter(pools).leak();
    R::run(&stage.setup, move |index| {
        let pool = &pools[index % pool_count];
        body::run_root(stage, index, move |root| {
            serve_gateway(job, pool, &stage.setup.settings, root)
        })
    })
}

async fn serve_gateway<B: Bridge>(
    gateway: &'static Gateway,
    pool: &'static ConnectionPool<B>,
    runtime_settings: &'static Params,
    mut root: Root,
) -> Result<()> {
    let log = write_logs::<B>(&mut root, &gateway.logs).await?.first();
    let gateway_handler: &GatewayHandler<B> = Box::leak(Box::new(GatewayHandler {
        gateway,
        pool,
        log,
        next_call_id: 0.into(),
        idle_files: Default::default(),
    }));
    let handler = move |request| {
        let response = gateway_handler.handle_request(request);
        response.map(|result| Ok(result.unwrap_or_else(Into::into)))
    };
    serve_http::<B, _>(root, &gateway.settings, runtime_settings, handler).await
}

/// Returns the native bodies of the readiness-based runtime `R`.
pub fn create_readiness_bodies<R: Runtime<Stream: PollStream>>() -> Vec<Body> {
    native::create_bodies::<ReadinessServer<R>>(R::FACTS, DESCRIPTION)
}

struct ReadinessServer<R>(R);

impl<R: Runtime<Stream: PollStream>> NativeServer for ReadinessServer<R> {
    fn run_server(
        stage: &'static TrialState,
        NativeServerConfig {
            is_http,
            read_buffer_size,
            ..
        }: NativeServerConfig,
    ) -> Result<()> {
        R::run(&stage.setup, move |index| {
            body::run_root(stage, index, move |root| async move {
                match is_http {
                    true => {
                        accept_each::<R, _>(root, move |stream| {
                            readiness::serve_connection::<_, HttpResponder>(
                                stream,
                                read_buffer_size,
                            )
                        })
                        .await
                    }
                    false => {
                        accept_each::<R, _>(root, move |stream| {
                            readiness::serve_connection::<_, ()>(stream, read_buffer_size)
                        })
                        .await
                    }
                }
            })
        })
    }
}
