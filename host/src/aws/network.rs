//! How calls reach AWS: whom they trust, and when they go through a proxy. The SDK by itself reads no `AWS_CA_BUNDLE`, and
//! would ask a proxy for the node's own credentials.

use std::path::Path;

use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use ebbtide_text::causes;
use url::{Host, Url};

use crate::certificates;

/// The PEM in the file that `AWS_CA_BUNDLE` names, if it names one.
pub fn ca_bundle() -> Result<Option<Vec<u8>>, String> {
    let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) else { return Ok(None) };
    let path = Path::new(&path);
    let pem = certificates::read(path).map_err(|reason| format!("AWS_CA_BUNDLE: {reason}"))?;
    let wrong = |reason: &str| format!("AWS_CA_BUNDLE: {}: {reason}", path.display());
    // The SDK panics on a certificate that it cannot use, so a client that only fails tries them first.
    let trial = reqwest::Client::builder().tls_certs_only(certificates::parse(&pem).map_err(wrong)?).build();
    trial.map_err(|error| wrong(&causes(&error)))?;
    Ok(Some(pem))
}

/// Whether this is plain HTTP to the node itself, as to the metadata service or the Pod Identity agent. A proxy would
/// reach its own node's instead, and see the token.
pub fn is_on_node(url: &Url) -> bool {
    url.scheme() == "http"
        && url.host().is_some_and(|host| match host {
            Host::Ipv4(address) => address.is_link_local() || address.is_loopback(),
            Host::Ipv6(address) => address.segments().starts_with(&[0xfd00, 0xec2]) || address.is_loopback(),
            Host::Domain(name) => name == "localhost",
        })
}

/// The client for the SDK's services and its sources of credentials.
pub fn sdk_client() -> anyhow::Result<SharedHttpClient> {
    let bundle = ca_bundle().map_err(anyhow::Error::msg)?;
    let trust = bundle.into_iter().fold(TrustStore::default(), TrustStore::with_pem_certificate);
    let tls = TlsContext::builder().with_trust_store(trust).build()?;
    let remote = Builder::new().build_with_connector_fn(move |settings, components| {
        let connector = Connector::builder().tls_provider(Provider::Rustls(CryptoMode::AwsLc));
        let mut connector = connector.tls_context(tls.clone()).proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.build()
    });
    let on_node = Builder::new().build_http();
    Ok(http_client_fn(move |settings, components| {
        let [on_node, remote] = [&on_node, &remote].map(|client| client.http_connector(settings, components));
        SharedHttpConnector::new(Routes { on_node, remote })
    }))
}

#[derive(Debug)]
struct Routes {
    on_node: SharedHttpConnector,
    remote: SharedHttpConnector,
}

impl HttpConnector for Routes {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let is_on_node = Url::parse(request.uri()).is_ok_and(|url| is_on_node(&url));
        if is_on_node { self.on_node.call(request) } else { self.remote.call(request) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_http_to_the_node_itself_goes_past_a_proxy() {
        let direct = |host: &str| is_on_node(&format!("http://{host}/").parse().unwrap());
        for host in ["169.254.169.254", "169.254.170.23", "[fd00:ec2::254]", "[fd00:ec2::23]", "localhost:1", "[::1]"] {
            assert!(direct(host), "{host}");
        }
        for host in ["sts.amazonaws.com", "10.0.0.1", "169.255.0.1", "[fd00:ec3::23]", "localhost.example"] {
            assert!(!direct(host), "{host}");
        }
        assert!(!is_on_node(&"https://localhost/".parse().unwrap()));
    }
}
