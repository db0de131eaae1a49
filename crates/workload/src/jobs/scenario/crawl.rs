//! `scenario/crawl`: fetching many slow pages with a concurrency limit. The seed determines each
//! site's page and delay, so the counts and the ideal time are known.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use memchr::memmem;

use crate::jobs::timing::TIMER_TICK;
use crate::{
    About, BackEnd, Case, Job, Kind, Param, Plan, Proof, Result, Role, Root, SiteGenerator,
    SiteResponse, Workers, job, mix, trace,
};

/// The read buffer size, which is larger than any page.
const BUFFER_BYTES: usize = 2048;
/// The time to allow for a fetch in addition to the site's delay.
const FETCH_OVERHEAD: Duration = Duration::from_millis(5);
/// The additional time to allow for each request in flight.
const FETCH_OVERHEAD_PER_REQUEST: Duration = Duration::from_micros(20);
/// A responsive site is not retried once its timeout has exceeded this value.
const MAX_RETRY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Crawl {
    site_generator: SiteGenerator,
    sites: u64,
    /// The number of requests in flight.
    concurrency: u64,
    timeout: Duration,
    /// The address of the mock origin server. If `None`, each fetch is simulated with a sleep.
    origin: Option<SocketAddr>,
    next_site: AtomicU64,
}

/// Returns a checksum term that is correct only if `site` was classified as `page`.
fn compute_checksum(site: u64, page: SiteResponse) -> u64 {
    mix(site << 2 | page as u64)
}

impl Crawl {
    fn from_case(case: &Case) -> Self {
        let params = &case.params;
        let sites = params.number("sites");
        let concurrency = match (params.word("mode"), params.number("limit")) {
            ("sequential", _) => 1,
            (_, 0) => sites,
            (_, limit) => limit.min(sites),
        };
        Self {
            site_generator: SiteGenerator {
                seed: case.seed,
                delay: params.time("delay"),
            },
            sites,
            concurrency,
            timeout: params.time("timeout"),
            origin: case.back_end,
            next_site: AtomicU64::new(0),
        }
    }

    /// Returns the expected response and delay of site `number`. A simulation has no timeout, so an
    /// unresponsive site returns content instead.
    fn predict_response(&self, number: u64, simulated: bool) -> (SiteResponse, Duration) {
        match self.site_generator.generate_site(number) {
            (SiteResponse::Timeout, delay) if simulated => (SiteResponse::Content, delay),
            (SiteResponse::Timeout, _) => (SiteResponse::Timeout, self.timeout),
            site => site,
        }
    }

    /// Computes the ideal duration by assigning each site to the task that becomes free first.
    fn compute_ideal_duration(&self, simulated: bool) -> Duration {
        let mut free_at =
            BinaryHeap::from(vec![Reverse(Duration::ZERO); self.concurrency as usize]);
        for site in 0..self.sites {
            free_at.peek_mut().expect("concurrency is at least 1").0 +=
                self.predict_response(site, simulated).1;
        }
        free_at
            .into_iter()
            .map(|Reverse(time)| time)
            .max()
            .unwrap_or_default()
    }
}

impl Job for Crawl {
    const ABOUT: About = About {
        name: "scenario/crawl",
        measures: "Fetching many home pages over HTTP, with one connection each, and counting \
                   those that still show a placeholder. Of the sites, 3% fail and 1% time out. \
                   The classic simulation is simulated=yes, sites=10k, limit=0, delay=500ms.",
        leaves_out: "Ranking: it is one trial, compared with its ideal time. No DNS, TLS or real \
                     network. A responsive site that times out because the machine stalls is \
                     fetched again, on the clock.",
        operation: "site",
        workers: Workers::One,
        params: &[
            Param::new(
                "mode",
                Kind::Choice(&["sequential", "concurrent"]),
                "concurrent",
                "one site after another, or many at once",
            )
            .with_role(Role::Mode),
            Param::new(
                "sites",
                Kind::Count("1", "1M"),
                "1000",
                "the number of home pages",
            ),
            Param::new(
                "limit",
                Kind::Count("0", "25k"),
                "1000",
                "the maximum number of requests in flight; 0 is no limit",
            ),
            Param::new(
                "delay",
                Kind::Time("0s", "10s"),
                "100ms",
                "the mean delay of a site; delays are uniform from 0 to twice this",
            ),
            Param::new(
                "timeout",
                Kind::Time("1ms", "60s"),
                "1s",
                "the timeout for each site",
            ),
            Param::new(
                "simulated",
                Kind::FLAG,
                "no",
                "whether each fetch is simulated with a sleep",
            ),
        ],
    };

    fn new(case: &Case) -> Result<Self> {
        Ok(Self::from_case(case))
    }

    fn plan(case: &Case) -> Result<Plan> {
        let crawl = Self::from_case(case);
        let simulated = case.params.flag("simulated");
        let count_sites = |expected| {
            (0..crawl.sites)
                .filter(|&site| crawl.predict_response(site, simulated).0 == expected)
                .count()
        };
        let outcome = format!(
            "Of {} sites, {} showed a placeholder, {} failed and {} timed out.",
            crawl.sites,
            count_sites(SiteResponse::Placeholder),
            count_sites(SiteResponse::HttpError),
            count_sites(SiteResponse::Timeout)
        );
        let mut plan = Plan::check(
            crawl.compute_ideal_duration(simulated),
            crawl.sites,
            outcome,
        )
        .tasks(crawl.concurrency);
        let concurrency = crawl.concurrency as u32;
        plan.lasts += TIMER_TICK * (crawl.sites as u32 / concurrency);
        if !simulated {
            ensure!(
                crawl.concurrency <= 25_000,
                "more than 25000 concurrent connections would exhaust the local ports; set limit"
            );
            ensure!(
                crawl.timeout >= 3 * crawl.site_generator.delay,
                "the counts are exact only if no page's delay is near the timeout; set timeout to \
                 at least three times delay"
            );
            let max_fetch_time = 2 * crawl.site_generator.delay
                + FETCH_OVERHEAD
                + FETCH_OVERHEAD_PER_REQUEST * concurrency;
            ensure!(
                crawl.timeout >= max_fetch_time,
                "with {concurrency} requests in flight a page can take {max_fetch_time:?}, so \
                 responsive sites would time out; raise timeout to at least that"
            );
            plan.back_end = Some(BackEnd::Origin(crawl.site_generator));
            plan.needs.descriptors = 2 * crawl.concurrency;
        }
        Ok(plan)
    }

    fn expected(case: &Case) -> Proof {
        let crawl = Self::from_case(case);
        let simulated = case.params.flag("simulated");
        Proof::of(
            (0..crawl.sites)
                .map(|site| compute_checksum(site, crawl.predict_response(site, simulated).0)),
        )
    }
}

job!({
    async fn fetch_page<R: Runtime>(
        origin: SocketAddr,
        site: u64,
        deadline: Instant,
    ) -> io::Result<SiteResponse> {
        let mut stream = R::connect(origin).await?;
        let mut request =
            format!("GET /{site} HTTP/1.1\r\nHost: site{site}.test\r\nConnection: close\r\n\r\n")
                .into_bytes();
        let length = request.len();
        request.resize(BUFFER_BYTES, 0);
        let (mut buffer, mut filled) = (stream.write(request.into(), length).await?, 0);
        loop {
            let length;
            (buffer, length) =
                match trace::blocked(R::read_by(deadline, &mut stream, buffer, filled)).await {
                    Err(error) if error.kind() == ErrorKind::TimedOut => {
                        return Ok(SiteResponse::Timeout);
                    }
                    read => read?,
                };
            filled += length;
            if length == 0 {
                break;
            }
        }
        Ok(match &buffer[..filled] {
            page if !page.starts_with(b"HTTP/1.1 200 ") => SiteResponse::HttpError,
            page if memmem::find(page, SiteResponse::PLACEHOLDER.as_bytes()).is_some() => {
                SiteResponse::Placeholder
            }
            _ => SiteResponse::Content,
        })
    }

    /// Fetches `site`. A machine stall can make a responsive site time out, so it is retried with
    /// twice the timeout. The classification always comes from the actual response.
    async fn fetch_with_retries<R: Runtime>(
        crawl: &Crawl,
        origin: SocketAddr,
        site: u64,
    ) -> io::Result<SiteResponse> {
        let mut timeout = crawl.timeout;
        loop {
            let page = fetch_page::<R>(origin, site, Instant::now() + timeout).await?;
            let is_spurious_timeout = page == SiteResponse::Timeout
                && crawl.site_generator.generate_site(site).0 != SiteResponse::Timeout;
            if !is_spurious_timeout || timeout > MAX_RETRY_TIMEOUT {
                return Ok(page);
            }
            timeout *= 2;
        }
    }

    async fn visit_site<R: Runtime>(crawl: &Crawl, site: u64) -> io::Result<SiteResponse> {
        if let Some(origin) = crawl.origin {
            return fetch_with_retries::<R>(crawl, origin, site).await;
        }
        let (page, delay) = crawl.predict_response(site, true);
        let arrival = Instant::now() + delay;
        trace::until(arrival, R::sleep_until(arrival)).await;
        Ok(page)
    }

    /// Visits the next unvisited site until none remain.
    async fn run_fetch_loop<R: Runtime>(crawl: &Crawl) -> io::Result<Proof> {
        let mut proof = Proof::default();
        loop {
            let site = crawl.next_site.fetch_add(1, Ordering::Relaxed);
            if site >= crawl.sites {
                return Ok(proof);
            }
            let page = trace::task(
                move || format!("site {}", site + 1),
                visit_site::<R>(crawl, site),
            )
            .await?;
            proof += Proof::new(1, compute_checksum(site, page));
        }
    }

    impl Work for Crawl {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            while root.next_batch().await.is_some() {
                self.next_site.store(0, Ordering::Relaxed);
                for task in (0..self.concurrency)
                    .map(|_| R::spawn(run_fetch_loop::<R>(self)))
                    .collect::<Vec<_>>()
                {
                    let proof = R::join(task).await?;
                    root.prove(proof.ops, proof.checksum);
                }
            }
            Ok(())
        }
    }
});
