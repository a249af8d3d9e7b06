//! The checks of one daemon's folder: its certificate, its way to each controller, its clock and its disk.

use std::error::Error;
use std::io::{self, Write};
use std::iter::successors;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use rota_model::Moment;
use rota_proto::{ClusterStatusRequest, Controller};
use rota_rpc::rota_client::RotaClient;
use rota_transport::{Credentials, Grant};

use super::Findings;

/// A controller states its time in whole seconds.
const MAX_SKEW_SECONDS: i64 = 2;
/// Every submission waits for one sync on most of the controllers.
const SLOW_SYNC: Duration = Duration::from_millis(10);
const SYNCS: usize = 21;

pub async fn check(dir: &Path, findings: &mut Findings) {
    let credentials = match Credentials::load(dir) {
        Ok(credentials) => credentials,
        Err(error) => {
            return findings.fault("certificate", error.to_string(), "`rota host join` makes a host's folder");
        }
    };
    let (host, key) = (credentials.host(), dir.join("host.key"));
    let left = Moment::from_millis(credentials.certificate().expires_ms) - Moment::now();
    if key.metadata().is_ok_and(|found| found.permissions().mode() & 0o077 != 0) {
        findings.fault(
            "certificate",
            format!("other users can read the key of {}", host.name),
            format!("chmod 600 {}", key.display()),
        );
    } else if left.is_zero() {
        let remedy = "check this host's clock; an agent that was away for so long joins again by `rota host invite`";
        findings.fault("certificate", format!("that of {} has expired", host.name), remedy);
    } else {
        let grants: Vec<_> = host.grants.iter().map(|grant| grant.name()).collect();
        findings.ok(
            "certificate",
            format!(
                "{} is {}, with the grants {}, for another {} hours",
                dir.display(),
                host.name,
                grants.join(", "),
                left.as_secs() / 3600
            ),
        );
    }
    for controller in &credentials.controllers() {
        check_controller(&credentials, controller, findings).await;
    }
    if host.has(Grant::Controller) {
        match median_sync(dir) {
            Ok(time) if time < SLOW_SYNC => findings.ok("disk", format!("a sync takes {time:.1?}")),
            Ok(time) => findings.warning(
                "disk",
                format!("a sync takes {time:.1?}"),
                "move the controller's folder to a local SSD",
            ),
            Err(error) => findings.fault("disk", format!("{}: {error}", dir.display()), "make room, or mend the disk"),
        }
    }
}

async fn check_controller(credentials: &Credentials, controller: &Controller, findings: &mut Findings) {
    let Controller { name, address } = controller;
    let Ok(channel) = credentials.controller_channel(controller) else {
        return findings.fault(
            "ports",
            format!("{name} has the address {address:?}"),
            "write HOST:PORT in cluster.toml",
        );
    };
    let metadata = match RotaClient::new(channel).get_cluster_status(ClusterStatusRequest {}).await {
        Ok(reply) => reply.into_parts().0,
        Err(status) => match successors(status.source(), |&error| error.source()).last().map(ToString::to_string) {
            None if status.code() == tonic::Code::Unauthenticated => {
                return findings.fault("certificate", status.message().into(), "run `rota host join` with a new token");
            }
            None => status.metadata().clone(),
            Some(cause) if cause.contains("certificate") || cause.contains("alert") => {
                let remedy = "issue this host's folder from the authority of that cluster";
                return findings.fault(
                    "certificate",
                    format!("{name} and this host do not trust each other ({cause})"),
                    remedy,
                );
            }
            Some(cause) => {
                let remedy = "start rota-controller there, and open that port in its firewall";
                return findings.fault("ports", format!("{name} does not answer at {address} ({cause})"), remedy);
            }
        },
    };
    findings.ok("ports", format!("{name} answers at {address}"));
    let date = metadata.get("date").and_then(|date| date.to_str().ok());
    let theirs = date.and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
    match theirs.map(|theirs| (Timestamp::now().as_second() - theirs.as_second()).abs()) {
        Some(..=MAX_SKEW_SECONDS) => findings.ok("clock", format!("it agrees with that of {name}")),
        Some(skew) => findings.warning(
            "clock",
            format!("it is {skew}s from that of {name}"),
            "run chrony or systemd-timesyncd on both",
        ),
        None => {}
    }
}

fn median_sync(dir: &Path) -> io::Result<Duration> {
    let mut file = tempfile::tempfile_in(dir)?;
    let time_one = |_| {
        let began = Instant::now();
        file.write_all(&[0; 4096]).and_then(|()| file.sync_data()).map(|()| began.elapsed())
    };
    let mut times = (0..SYNCS).map(time_one).collect::<io::Result<Vec<_>>>()?;
    times.sort();
    Ok(times[SYNCS / 2])
}
