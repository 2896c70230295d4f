//! One account on many clusters: it is never refused three times in a row, and no one cluster holds up the rest.

use std::time::Duration;

use crate::nats::Nats;
use crate::support::*;
use crate::{BRISK, in_parallel, reload};

struct Fleet(Vec<Cluster>);

impl Fleet {
    fn start(count: usize, options: Options) -> Self {
        Self((0..count).map(|_| Cluster::start(options.clone())).collect())
    }

    fn config(&self) -> String {
        let names = Vec::from_iter((0..self.0.len()).map(|n| if n == 0 { "east".into() } else { format!("c{n}") }));
        let connections =
            Vec::from_iter(names.iter().zip(&self.0).map(|(name, cluster)| (name.as_str(), cluster.url())));
        format!("{}\n[defaults.connection]\n{BRISK}\n", cluster::fleet(&connections))
    }

    fn set_password(&self, password: &str) {
        self.0.iter().for_each(|cluster| cluster.state().password = password.into());
    }

    fn cut(&self) {
        self.0.iter().for_each(Cluster::cut);
    }

    fn refusals(&self) -> usize {
        self.0.iter().map(|cluster| cluster.state().logins.iter().filter(|is_right| !**is_right).count()).sum()
    }

    #[track_caller]
    fn assert_held(&self, gateway: &Gateway, refusals: usize) {
        until("all to be held", || count(gateway, "login_refused") + count(gateway, "standby") == self.0.len());
        until("the refusals", || self.refusals() >= refusals);
        pause(1500);
        assert_eq!(self.refusals(), refusals);
    }
}

fn count(gateway: &Gateway, state: &str) -> usize {
    gateway.status()["connections"].as_array().unwrap().iter().filter(|connection| connection["state"] == state).count()
}

fn sasl(login_delay: u64) -> Options {
    Options { login: Login::Sasl, login_delay: Duration::from_millis(login_delay), ..Options::default() }
}

#[test]
fn a_stale_password_costs_two_logins_at_the_start_and_each_retry_one_more() {
    in_parallel(
        [Options::default(), sasl(2500), Options { login: Login::SaslOrHangUp, ..Options::default() }],
        |options| {
            let fleet = Fleet::start(8, options);
            fleet.set_password("changed");
            let mut gateway = Gateway::start(&fleet.config());
            fleet.assert_held(&gateway, 2);
            gateway.kill();
            gateway.run();
            fleet.assert_held(&gateway, 2);
            gateway.order("connection retry *");
            fleet.assert_held(&gateway, 3);
            pause(2000);
            fleet.set_password(PASSWORD);
            assert_eq!(gateway.order("connection retry *").lines().count(), 8);
            gateway.ready();
            assert_eq!(fleet.refusals(), 3);
        },
    );
}

#[test]
fn a_running_fleet_that_reconnects_at_once_is_refused_twice() {
    let fleet = Fleet::start(20, Options::default());
    let gateway = Gateway::start(&fleet.config());
    gateway.ready();
    fleet.set_password("changed");
    fleet.cut();
    fleet.assert_held(&gateway, 2);
    assert!(gateway.get("/healthz").1.contains("its account has failed on other connections"));
}

#[test]
fn gateways_on_one_fabric_share_the_count() {
    let Some(nats) = Nats::single() else { return };
    let fleet = Fleet::start(8, Options::default());
    let config = format!("{}[fabric]\n{}", fleet.config(), nats.keys());
    let gateways = [(); 2].map(|()| Gateway::start(&config));
    until("even shares", || gateways.iter().all(|gateway| count(gateway, "connected") == 4));
    fleet.set_password("changed");
    fleet.cut();
    gateways.iter().for_each(|gateway| fleet.assert_held(gateway, 2));
    fleet.set_password(PASSWORD);
    gateways[0].order("connection retry *");
    until("all to return", || gateways.iter().all(|gateway| count(gateway, "connected") == 4));
}

#[test]
fn a_cluster_that_lacks_the_account_or_hangs_holds_up_no_other() {
    let fleet = Fleet::start(8, Options::default());
    fleet.0[0].state().password = "its own".into();
    let config = format!("{}auth_retry_delay = '1s'\nconnect_timeout = '1h'", fleet.config());
    let mut gateway = Gateway::start(&config);
    until("the rest", || count(&gateway, "connected") == 7);
    gateway.until_health_says("no more tries");
    assert_eq!(fleet.0[0].state().logins, [false, false]);

    // Its refusals leave the others their last try, through an outage and a restart.
    fleet.cut();
    gateway.kill();
    gateway.run();
    until("the rest again", || count(&gateway, "connected") == 7);

    fleet.0[1].state().silence = Some(Silence::Upgrade);
    let tries = fleet.0[1].state().connections;
    fleet.0[1].cut();
    until("its next try", || fleet.0[1].state().connections > tries);
    pause(200);
    let attaches = fleet.0[2].state().attaches.len();
    fleet.0[2..].iter().for_each(Cluster::cut);
    until("the rest once more", || fleet.0[2].state().attaches.len() > attaches && count(&gateway, "connected") == 6);
    assert_eq!(fleet.refusals(), 2);
}

#[test]
fn clusters_that_are_added_without_the_account_do_not_use_up_its_tries() {
    let mut fleet = Fleet::start(2, Options::default());
    let gateway = Gateway::start(&fleet.config());
    gateway.ready();
    let strangers = Fleet::start(4, Options::default());
    strangers.set_password("their own");
    fleet.0.extend(strangers.0);
    reload(&gateway, &fleet.config());
    until("a refusal from each", || fleet.refusals() == 4 && count(&gateway, "login_refused") == 4);
    fleet.cut();
    until("a return", || fleet.0[..2].iter().all(|cluster| cluster.state().attaches.len() == 2));
}

#[test]
fn a_cluster_with_a_local_account_does_not_vouch_for_a_stale_password() {
    in_parallel([0, 4, 7], |local| {
        let fleet = Fleet::start(8, Options::default());
        fleet.set_password("changed");
        fleet.0[local].state().password = PASSWORD.into();
        let gateway = Gateway::start(&fleet.config());
        until("the others to be held", || count(&gateway, "login_refused") >= 7);
        pause(1500);
        assert_eq!(fleet.refusals(), 2);
    });
}

#[test]
fn clusters_that_lose_the_account_while_the_rest_are_up_do_not_use_up_its_tries() {
    let fleet = Fleet::start(6, Options::default());
    let gateway = Gateway::start(&fleet.config());
    gateway.ready();
    for cluster in &fleet.0[..2] {
        cluster.state().password = "its own".into();
        cluster.cut();
    }
    until("a refusal from each", || count(&gateway, "login_refused") == 2);
    fleet.cut();
    until("a return", || fleet.0[2..].iter().all(|cluster| cluster.state().attaches.len() == 2));
}

#[test]
fn a_login_that_is_cut_short_counts_against_its_own_password_only() {
    let fleet = Fleet::start(6, sasl(2500));
    let mut gateway = Gateway::start(&fleet.config());
    gateway.ready();
    let connections = || fleet.0.iter().map(|cluster| cluster.state().connections).sum::<u64>();
    let before = connections();
    fleet.set_password("changed");
    fleet.cut();
    until("the next tries", || connections() >= before + 6);
    pause(700);
    gateway.kill();
    gateway.run();
    until("all to be held", || count(&gateway, "login_refused") == 6);
    pause(3000);
    assert!(fleet.refusals() <= 2);

    gateway.kill();
    gateway.env = vec![("CLUSTER_PASSWORD".into(), "changed".into())];
    gateway.run();
    pause(700);
    gateway.kill();
    fleet.set_password("changed again");
    gateway.env = vec![("CLUSTER_PASSWORD".into(), "changed again".into())];
    gateway.run();
    gateway.ready();
}

#[test]
fn another_password_under_the_same_name_is_another_account() {
    let fleet = Fleet::start(4, Options::default());
    let local = Cluster::start(Options::default());
    fleet.set_password("changed");
    local.state().password = "local".into();
    let more = format!(
        "[credentials.local]\nusername = '{USERNAME}'\npassword = 'local'\n\
         [[connection]]\nname = 'lab'\nurl = '{}'\ncredentials = 'local'",
        local.url()
    );
    let gateway = Gateway::start(&(fleet.config() + &more));
    fleet.assert_held(&gateway, 2);
    until("the other", || count(&gateway, "connected") == 1);
}

#[test]
fn a_probe_does_not_add_the_refusal_that_locks() {
    let fleet = Fleet::start(3, Options::default());
    let mut gateway = Gateway::new(&fleet.config());
    gateway.env = vec![("CLUSTER_PASSWORD".into(), "stale".into())];
    gateway.run();
    fleet.assert_held(&gateway, 2);
    assert_eq!(gateway.cli(&["probe"]).stdout.matches("the running gateway has had this password refused").count(), 3);
    gateway.env = vec![("CLUSTER_PASSWORD".into(), PASSWORD.into())];
    gateway.order("probe");
    assert_eq!(fleet.refusals(), 2);
}

#[test]
fn a_retry_sends_the_password_that_the_file_holds_now() {
    let fleet = Fleet::start(3, Options::default());
    let with = |password: &str| {
        fleet.config().replace("password_env = \"CLUSTER_PASSWORD\"", &format!("password = '{password}'"))
    };
    let gateway = Gateway::start(&with("stale"));
    fleet.assert_held(&gateway, 2);
    gateway.configure(&with(PASSWORD).replace("topic", "topik"));
    gateway.cli(&["connection", "retry", "*"]).assert_fails(2, "the password must come from the file");
    gateway.configure(&with(PASSWORD));
    gateway.order("connection retry *");
    gateway.ready();
    assert_eq!(fleet.refusals(), 2);
}
