//! A client for version 2 of the instance metadata service.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::{Client, Response, StatusCode};
use url::Url;

/// The service is on the instance's own host, and answers in milliseconds or not at all.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The longest that a token can last. An expired one gets a 401, and is then replaced.
const TOKEN_SECONDS: u32 = 21_600;
/// The longest document, a list of maintenance events, has a few hundred bytes for each.
pub const MAX_DOCUMENT: usize = 64 * 1024;

pub struct Imds {
    http: Client,
    endpoint: Url,
    token: Option<String>,
}

impl Imds {
    pub fn new(endpoint: Url) -> anyhow::Result<Self> {
        // The token is for this address alone: no proxy and no redirect may carry it elsewhere.
        let http = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([]);
        Ok(Self { http: http.timeout(TIMEOUT).build()?, endpoint, token: None })
    }

    /// A document under `/latest/meta-data/`, or `None` if the service says that there is none.
    pub async fn get(&mut self, path: &str) -> anyhow::Result<Option<String>> {
        let mut response = self.send(path).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.token = None;
            response = self.send(path).await?;
        }
        if response.status() == StatusCode::NOT_FOUND { Ok(None) } else { body(response).await.map(Some) }
    }

    async fn send(&mut self, path: &str) -> anyhow::Result<Response> {
        let token = match self.token.clone() {
            Some(token) => token,
            None => self.new_token().await?,
        };
        let request = self.http.get(self.endpoint.join(&format!("/latest/meta-data/{path}"))?);
        Ok(request.header("x-aws-ec2-metadata-token", token).send().await?)
    }

    async fn new_token(&mut self) -> anyhow::Result<String> {
        let request = self.http.put(self.endpoint.join("/latest/api/token")?);
        let response = request.header("x-aws-ec2-metadata-token-ttl-seconds", TOKEN_SECONDS).send().await;
        let token = body(response.context("no token came (a pod needs hostNetwork, or a hop limit of 2)")?).await?;
        ensure!(http::HeaderValue::from_str(&token).is_ok(), "the answer is not a token");
        Ok(self.token.insert(token).clone())
    }
}

async fn body(mut response: Response) -> anyhow::Result<String> {
    match response.status() {
        StatusCode::OK => {}
        StatusCode::FORBIDDEN => bail!("the service is switched off for this instance (403)"),
        status => bail!("the service answered {status}"),
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() <= MAX_DOCUMENT, "the answer is larger than {MAX_DOCUMENT} bytes");
    }
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}
