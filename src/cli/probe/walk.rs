//! The steps to one host. Those up to TLS send no password, and so can run for a whole fleet at once.

use std::net::SocketAddr;

use tokio::net::TcpStream;

use super::attach;
use super::logins::{Logins, Setback};
use super::report::Stage::{Attach, Dial};
use super::report::{Certificate, Probe};
use crate::amqp::dial::{Dialled, Step};
use crate::config::{Config, Connection, Endpoint, Tls};
use crate::secret::Login;
use crate::tls;

pub async fn walk(config: &Config, settings: &Connection, endpoint: &Endpoint, logins: &Logins) -> Probe {
    let settings = settings.as_visitor();
    let mut walk = Walk { settings: &settings, endpoint, probe: Probe::new(&settings.name, endpoint) };
    walk.run(config, logins).await;
    walk.probe
}

struct Walk<'a> {
    settings: &'a Connection,
    endpoint: &'a Endpoint,
    probe: Probe,
}

impl Walk<'_> {
    /// `None` means that a step failed, which the probe then says.
    async fn run(&mut self, config: &Config, logins: &Logins) -> Option<()> {
        self.reach().await?;
        let login = self.require(Step::Login, self.settings.read_login())?;
        let mut dialled = self.open(logins, login.as_ref()).await?;
        for receiver in config.receivers_on(&self.settings.name) {
            let link_name = format!("{}-{}", self.settings.client_id, receiver.name);
            let outcome = attach::try_once(&mut dialled.transport, &link_name, receiver).await;
            let say = |text: &str| format!("{}: {}", receiver.name, scrub(login.as_ref(), text));
            match outcome {
                Ok(Ok(detail)) => self.probe.pass(Attach, say(&detail)),
                Ok(Err(refusal)) => self.probe.fail(Attach, say(&refusal)),
                Err(broken) => {
                    self.probe.fail(Attach, say(&broken.to_string()));
                    break;
                }
            }
        }
        dialled.close().await;
        Some(())
    }

    async fn reach(&mut self) -> Option<()> {
        let endpoint = self.endpoint;
        let found = self.in_time(tokio::net::lookup_host((endpoint.host(), endpoint.port()))).await;
        let addresses: Vec<_> = self.require(Step::Dns, found)?.collect();
        let listed: Vec<_> = addresses.iter().map(|address| address.ip().to_string()).collect();
        self.probe.pass(Dial(Step::Dns), listed.join(", "));

        let connected = self.in_time(TcpStream::connect(&addresses[..])).await;
        let socket = self.require(Step::Tcp, connected)?;
        let address = self.require(Step::Tcp, socket.peer_addr())?;
        self.probe.pass(Dial(Step::Tcp), address);
        if endpoint.is_secure() { self.verify(socket, address).await } else { Some(()) }
    }

    async fn verify(&mut self, socket: TcpStream, address: SocketAddr) -> Option<()> {
        let settings = &self.settings.tls;
        let verified = self.in_time(self.certificate(settings, socket)).await;
        if verified.as_ref().is_err_and(|reason| reason.contains("certificate")) {
            // Looks again, trusting anyone and showing nothing, to have a pin to offer.
            let trusting = Tls { verify: false, server_name: settings.server_name.clone(), ..Tls::default() };
            let look = async {
                let socket = TcpStream::connect(address).await.map_err(|error| error.to_string())?;
                self.certificate(&trusting, socket).await
            };
            self.probe.certificate = self.in_time(look).await.ok().flatten();
        }
        self.probe.certificate = self.require(Step::Tls, verified)?;
        let detail = match settings {
            Tls { verify: false, .. } => "NOT verified, so whoever answers gets the password; pin the certificate",
            Tls { fingerprint, .. } if !fingerprint.is_empty() => "the certificate is the pinned one",
            Tls { ca_file: Some(_), .. } => "verified by ca_file",
            _ => "verified by the system's roots",
        };
        self.probe.pass(Dial(Step::Tls), detail);
        Some(())
    }

    async fn certificate(&self, settings: &Tls, socket: TcpStream) -> Result<Option<Certificate>, String> {
        let stream = tls::connect(settings, self.endpoint.host(), socket).await?;
        Ok(stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| Certificate::new(der)))
    }

    async fn open(&mut self, logins: &Logins, login: Option<&Login>) -> Option<Dialled> {
        let result = match logins.dial(self.settings, self.endpoint, login).await {
            Err(Setback::Withheld(other)) => {
                let reason = format!("not tried, since the same password did not get in on {other}");
                let remedy = format!("Mend that first, or run `tapline probe {}` by itself.", self.settings.name);
                self.probe.fail_with(Dial(Step::Login), reason, &remedy);
                return None;
            }
            Err(Setback::RefusedToGateway) => {
                let reason = "not tried, since the running gateway has had this password refused";
                let remedy = "One more refusal could lock the account. Change the password in the file, \
                    or mend the account and run `tapline connection retry`.";
                self.probe.fail_with(Dial(Step::Login), reason, remedy);
                return None;
            }
            Err(Setback::Failed(error)) => Err(error),
            Ok(dialled) => Ok(dialled),
        };
        let has_passed = |step| result.as_ref().err().is_none_or(|error| error.step > step);
        if self.endpoint.is_websocket() && has_passed(Step::Upgrade) {
            self.probe.pass(Dial(Step::Upgrade), format!("the server answers on {}", self.endpoint.url().path()));
        }
        if has_passed(Step::Login) {
            let detail = login.map_or("without credentials".into(), |login| format!("as {}", login.username));
            self.probe.pass(Dial(Step::Login), detail);
        }
        let dialled = result.inspect_err(|error| self.probe.fail(Dial(error.step), &error.reason)).ok()?;
        let container = scrub(login, &dialled.peer.container_id);
        self.probe.pass(Dial(Step::Open), format!("AMQP 1.0, with the container \"{container:.100}\""));
        Some(dialled)
    }

    fn require<T>(&mut self, step: Step, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|reason| self.probe.fail(Dial(step), reason)).ok()
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, impl ToString>>) -> Result<T, String> {
        let timeout = self.settings.connect_timeout;
        let result = tokio::time::timeout(timeout.0, work).await;
        result.map_err(|_| format!("no answer within connect_timeout ({timeout})"))?.map_err(|error| error.to_string())
    }
}

fn scrub(login: Option<&Login>, text: &str) -> String {
    login.map_or(text.into(), |login| login.scrub(text))
}
