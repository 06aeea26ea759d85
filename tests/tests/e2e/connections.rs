//! The daemon's own transport against the real API server, which limits the requests on one connection.

use ebbtide::internals::{Config, connect};
use ebbtide_tests::*;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;

#[tokio::test]
async fn calls_get_through_beside_more_watches_than_one_connection_takes() {
    let cluster = Cluster::start_with(&["--http2-max-streams-per-connection=100"]).await;
    let client = connect(&Config { kubeconfig: Some(cluster.kubeconfig()), ..Config::default() }).await.unwrap();
    let (nodes, whole) = (kube::Api::<Node>::all(client), kube::api::WatchParams::default());

    let calls = async {
        let _watches = try_join_all((0..250).map(|_| nodes.watch(&whole, "0"))).await?;
        nodes.get_opt("none").await
    };

    assert_eq!(tokio::time::timeout(PATIENCE, calls).await.expect("no call waits behind a watch").unwrap(), None);
}
