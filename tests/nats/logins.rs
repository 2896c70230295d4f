//! Logins, TLS and mistakes in `[fabric]`.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use serde_json::{Value, json};
use tapline::config::{Config, Fingerprint};
use tempfile::TempDir;

use crate::nats::Nats;
use crate::rig::*;

async fn assert_works(keys: &str) {
    let rig = Rig::working(keys).await;
    rig.publish(events(0..3)).await;
    assert_eq!(indexes(&rig.replay(">", 1).await), [0, 1, 2]);
}

#[tokio::test]
async fn a_password_is_read_again_after_a_refusal_and_never_shown() {
    let Some(nats) = Nats::start(1, "authorization { user: tap, password: \"right one\" }") else { return };
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("password");
    std::fs::write(&file, "hunter2").unwrap();
    let keys = nats.keys() + "credentials = \"n\"\n[credentials.n]\nusername = \"tap\"\npassword_file = \"password\"";
    let rig = Rig::open_in(dir, &keys).await;
    assert!(!rig.faulty("the login was refused").await.contains("hunter2"));
    std::fs::write(&file, "right one\n").unwrap();
    rig.well().await;
}

#[tokio::test]
async fn a_token_logs_in() {
    let Some(nats) = Nats::start(1, "authorization { token: s3cret }") else { return };
    Rig::open(&nats.keys()).await.faulty("the login was refused").await;
    assert_works(&(nats.keys() + "token = \"s3cret\"")).await;
}

/// A NATS token by which `issuer` vouches for `subject`.
fn vouch(issuer: &KeyPair, subject: &KeyPair, claims: Value) -> String {
    let claims = json!({ "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn a_creds_file_logs_in() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let unlimited = ["subs", "data", "payload", "conn", "mem_storage", "disk_storage", "streams", "consumer"];
    let mut limits = Value::from_iter(unlimited.map(|name| (name, -1)));
    limits["wildcards"] = true.into();
    let config = format!(
        "operator: {}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {{\n{}: {}\n{}: {}\n}}",
        vouch(&operator, &operator, json!({ "type": "operator", "version": 2 })),
        system.public_key(),
        system.public_key(),
        vouch(&operator, &system, json!({ "type": "account", "version": 2 })),
        account.public_key(),
        vouch(&operator, &account, json!({ "type": "account", "version": 2, "limits": limits })),
    );
    let Some(nats) = Nats::start(1, &config) else { return };
    let token = vouch(&account, &user, json!({ "type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1 }));
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    let file = nats.nodes[0].dir.path().join("user.creds");
    std::fs::write(&file, block("NATS USER JWT", token) + &block("USER NKEY SEED", user.seed().unwrap())).unwrap();
    Rig::open(&nats.keys()).await.faulty("the login was refused").await;
    assert_works(&format!("{}creds_file = {file:?}", nats.keys())).await;
}

#[tokio::test]
async fn a_missing_permission_is_named() {
    let user = "{ user: tap, password: p, permissions: { publish: { deny: \"ontap.odd\" } } }";
    let Some(nats) = Nats::start(1, &format!("authorization {{ users: [{user}] }}")) else { return };
    let rig =
        Rig::working(&(nats.keys() + "credentials = \"n\"\n[credentials.n]\nusername = \"tap\"\npassword = \"p\""))
            .await;
    let denied = batch(events(1..2));
    let reason = rig.fabric.publish(&denied).await.unwrap_err().0;
    assert!(reason.contains("ontap.odd") && reason.contains("check the permissions"), "{reason}");
    rig.faulty("ontap.odd").await;
    drop(denied);
    rig.well().await;
}

#[tokio::test]
async fn tls_is_verified_by_an_authority_or_a_pin() {
    let (dir, identity) = (TempDir::new().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let (cert, key) = (dir.path().join("cert.pem"), dir.path().join("key.pem"));
    std::fs::write(&cert, identity.cert.pem()).unwrap();
    std::fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let tls = format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {cert:?}, verify: true }}");
    let Some(nats) = Nats::start(1, &tls) else { return };
    let (pin, client) =
        (Fingerprint::of(identity.cert.der()).to_string(), format!("cert_file = {cert:?}, key_file = {key:?}"));
    Rig::open(&nats.keys()).await.faulty(&pin).await;
    Rig::open(&format!("{}tls = {{ ca_file = {cert:?} }}", nats.keys())).await.faulty("client certificate").await;
    assert_works(&format!("{}tls = {{ ca_file = {cert:?}, {client} }}", nats.keys())).await;
    assert_works(&format!("{}tls = {{ fingerprint = {pin:?}, {client} }}", nats.keys())).await;
}

#[tokio::test]
async fn a_server_without_tls_gets_no_login_when_tls_is_asked_for() {
    let Some(nats) = Nats::single() else { return };
    Rig::open(&nats.keys().replace("nats://", "tls://")).await.faulty("TLS").await;
}

#[test]
fn mistakes_are_named_without_their_secrets() {
    let cases = [
        ("kind = \"nats\"", "servers: is missing"),
        ("servers = \"a\"", "needs `kind = \"nats\"`"),
        ("kind = \"nats\"\nservers = \"nats://u:hunter2@a\"", "cannot hold a user name"),
        ("kind = \"nats\"\nservers = \"http://a\"", "nats:// or tls://"),
        ("kind = \"nats\"\nservers = \"a\"\nstream = \"a.b\"", "stream: must be"),
        ("kind = \"nats\"\nservers = \"a\"\ncredentials = \"none\"", "named \"none\""),
        ("kind = \"nats\"\nservers = \"a\"\nreplicas = 0", "from 1 to 5"),
        ("kind = \"nats\"\nservers = \"a\"\ntoken = \"hunter2\"\ncreds_file = \"tapline.toml\"", "only one of"),
    ];
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("tapline.toml");
    for (keys, expected) in cases {
        std::fs::write(&file, format!("[fabric]\n{keys}")).unwrap();
        let mistakes = Config::load(&file).unwrap_err().to_string();
        assert!(mistakes.contains(expected) && !mistakes.contains("hunter2"), "{mistakes}");
    }
}
