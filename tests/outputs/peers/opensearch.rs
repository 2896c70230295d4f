//! A real OpenSearch, which all tests share.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Value, json};
use std::sync::OnceLock;

use crate::nats::spare_port;
use crate::service::{Service, call};
use crate::support::needs;

pub struct OpenSearch {
    pub port: u16,
    service: Service,
}

impl OpenSearch {
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<OpenSearch> = OnceLock::new();
        let program = needs::program("opensearch")?;
        Some(SHARED.get_or_init(|| Self::launch(program)))
    }

    /// It refuses to run as root, so it gets a copy of itself that any user can reach.
    fn launch(program: PathBuf) -> Self {
        let (dir, [port, transport]) = (tempfile::tempdir().unwrap().keep(), [(); 2].map(|()| spare_port()));
        std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o755)).unwrap();
        let script = format!(
            "cp -al '{package}' package || {{ rm -rf package; cp -a '{package}' package; }}
             home=$PWD/package/libexec/opensearch
             rm -rf $home/logs; mkdir -p $home/plugins $home/logs own; cp -r $home/config own/
             if [ $(id -u) = 0 ]; then
               chown -R nobody own $home/logs
               as_user=\"setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups\"
             fi
             export OPENSEARCH_JAVA_HOME=$PWD/package/lib/jvm OPENSEARCH_PATH_CONF=$PWD/own/config \
               OPENSEARCH_TMPDIR=$PWD/own OPENSEARCH_JAVA_OPTS='-Xms384m -Xmx384m -XX:TieredStopAtLevel=1'
             $as_user $home/bin/opensearch -Ediscovery.type=single-node -Enetwork.host=127.0.0.1 -Ehttp.port={port} \
               -Etransport.port={transport} -Epath.data=$PWD/own/data -Epath.logs=$PWD/own/logs \
               -Ehttp.max_content_length=1mb -Ecluster.routing.allocation.disk.threshold_enabled=false",
            package = program.ancestors().nth(2).unwrap().display()
        );
        let server = Self { port, service: Service::start(&dir, &script) };
        let health = "_cluster/health?wait_for_status=yellow";
        server.service.await_start(|| server.api(Method::GET, health, Value::Null).is_some());
        server
    }

    pub fn api(&self, method: Method, path: &str, body: Value) -> Option<Value> {
        call(method, &format!("http://127.0.0.1:{}/{path}", self.port), body)
    }

    /// The documents that match, in the fabric's order.
    pub fn search(&self, indices: &str, query: &str) -> Vec<Value> {
        self.api(Method::POST, &format!("{indices}/_refresh"), Value::Null);
        let order = json!({"seq": {"unmapped_type": "long"}});
        let search = json!({"size": 10_000, "sort": order, "query": {"query_string": {"query": query}}});
        let found = self.api(Method::POST, &format!("{indices}/_search"), search).unwrap_or_default();
        found["hits"]["hits"].as_array().cloned().unwrap_or_default()
    }
}
