//! What a probe found on one host, for programs and for people.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::amqp::dial::Step;
use crate::config::Fingerprint;
use crate::tls;

/// A certificate that expires this soon draws a warning.
const RENEWAL_NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Attach,
    #[serde(untagged)]
    Dial(Step),
}

impl std::fmt::Display for Stage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(&crate::status::label(self))
    }
}

impl Stage {
    fn remedy(self) -> &'static str {
        match self {
            Self::Dial(Step::Dns) => "Check the spelling of `host` and this machine's DNS, or give an IP address.",
            Self::Dial(Step::Tcp) => {
                "Check that `host` and `port` name the cluster's management interface, and that no firewall is between."
            }
            Self::Dial(Step::Tls) => {
                "If the certificate is the trouble, compare its fingerprint with the cluster's own before you pin it."
            }
            Self::Dial(Step::Upgrade) => {
                "Check `path` and `secure`, and that the cluster's `ontapmsg` web service is enabled for this role."
            }
            Self::Dial(Step::Login) => {
                "Check that the account may use the applications http and amqp. \
                 Mend the cause before the next try: three refused logins can lock an account."
            }
            Self::Dial(Step::Open) => "Check that this address speaks AMQP 1.0, and that the account may use amqp.",
            Self::Attach => "Check the receiver's `topic` and `filter`, and that the cluster has pub/sub enabled.",
        }
    }
}

#[derive(Serialize)]
struct Finding {
    step: Stage,
    ok: bool,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

#[derive(Serialize)]
pub struct Certificate {
    fingerprint: Fingerprint,
    expires: Option<Timestamp>,
    /// A line for the connection's table.
    pin: String,
}

impl Certificate {
    pub fn new(der: &[u8]) -> Self {
        let fingerprint = Fingerprint::of(der);
        Self { fingerprint, expires: tls::expiry(der), pin: format!("tls = {{ fingerprint = \"{fingerprint}\" }}") }
    }

    fn lines(&self) -> [String; 2] {
        let expiry = match self.expires.map(|time| (time, Timestamp::now().duration_until(time))) {
            None => "has an expiry that cannot be read".into(),
            Some((time, left)) if left.is_negative() => format!("expired at {time}; renew it"),
            Some((time, left)) if left < RENEWAL_NOTICE => format!("expires at {time}; renew it soon"),
            Some((time, _)) => format!("expires at {time}"),
        };
        [format!("  The certificate {expiry}. This line under [[connection]] pins it:"), format!("  {}", self.pin)]
    }
}

#[derive(Default, Serialize)]
pub struct Probe {
    pub connection: String,
    host: String,
    /// The first that did not pass.
    pub failed_step: Option<Stage>,
    steps: Vec<Finding>,
    pub certificate: Option<Certificate>,
}

impl Probe {
    pub fn new(connection: &str, host: impl ToString) -> Self {
        Self { connection: connection.into(), host: host.to_string(), ..Self::default() }
    }

    pub fn pass(&mut self, step: Stage, detail: impl ToString) {
        self.steps.push(Finding { step, ok: true, detail: detail.to_string(), remedy: None });
    }

    pub fn fail(&mut self, step: Stage, reason: impl ToString) {
        self.fail_with(step, reason, step.remedy());
    }

    pub fn fail_with(&mut self, step: Stage, reason: impl ToString, remedy: &str) {
        self.failed_step.get_or_insert(step);
        self.steps.push(Finding { step, ok: false, detail: reason.to_string(), remedy: Some(remedy.into()) });
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{}  {}", self.connection, self.host)];
        for Finding { step, ok, detail, remedy } in &self.steps {
            lines.push(format!("  {:8}{step:9}{detail}", if *ok { "ok" } else { "FAILED" }));
            lines.extend(remedy.iter().map(|remedy| format!("{:19}{remedy}", "")));
        }
        lines.extend(self.certificate.iter().flat_map(Certificate::lines));
        lines.push(String::new());
        lines
    }
}
