//! Webhooks. No error here quotes a URL or a header, and what comes from outside is redacted.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::anyhow;
use ebbtide_sdk::RunResult;
use hmac::{Hmac, KeyInit, Mac};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use parking_lot::Mutex;
use reqwest::{Client, Method, Proxy, RequestBuilder};
use serde_json::Value;
use url::Url;

use super::config::{Action, Flaw, Kind, Text, flaw};
use super::secret::Redactor;
use super::template::{self, Landing};
use super::{Call, event, pod, retry};
use crate::clock;

/// A receiver that hangs then still leaves room for the default retries within the default timeout of a run.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);

/// How much of a reply is read: more than is kept, since redaction shortens it.
const MAX_READ: usize = 4 * super::MAX_BODY;

/// Headers that hold no secret, and whose words a reply may well use.
const PUBLIC_HEADERS: &[&str] = &["accept", "content-type", "user-agent"];

const JSON: &str = "application/json";

/// The proxy's URL and the extra certificates, which a client is built from.
type Route = (Option<Url>, Option<Vec<u8>>);

pub struct Webhook {
    action: Action,
    /// Kept until its route changes, because building one reads all the system's certificates.
    client: Mutex<Option<(Route, Client)>>,
}

/// Checks all that can be checked without reading a secret.
pub fn check(action: &Action) -> Result<(), Flaw> {
    let sample = |key: &str, source: &str, landing| {
        template::check(source, landing, action.secrets.keys()).map_err(|reason| flaw(key, reason))
    };
    if let Text::Inline(source) = action.url.as_ref().ok_or_else(|| flaw("url", "is required"))? {
        // Whatever a tag gives then lands after the host.
        let fixed = source.split('{').next().unwrap_or_default();
        let past_host =
            fixed.split_once("://").is_some_and(|(_, rest)| rest.trim_start_matches('/').contains(['/', '?']));
        if fixed != source && !past_host {
            return Err(flaw("url", "needs a fixed host; a secret URL is { file = \"PATH\" } or { env = \"NAME\" }"));
        }
        parse_url(&sample("url", source, Landing::Url)?).map_err(|reason| flaw("url", reason))?;
    }
    method(action).map_err(|reason| flaw("method", reason))?;
    for (name, value) in &action.headers {
        let key = format!("headers.{name}");
        let text =
            if let Text::Inline(source) = value { sample(&key, source, Landing::Header)? } else { String::new() };
        header(name, &text).map_err(|reason| flaw(&key, reason))?;
    }
    if let Some(source) = &action.body {
        sample("body", source, body_landing(action))?;
    }
    if let Some(Text::Inline(proxy)) = &action.proxy {
        parse_url(proxy).map_err(|reason| flaw("proxy", reason))?;
    }
    match action.attempt_timeout {
        Some(ebbtide_sdk::Duration::ZERO) => Err(flaw("attempt_timeout", "must be more than 0s")),
        _ => Ok(()),
    }
}

fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("is not a URL: {error}"))?;
    matches!(url.scheme(), "http" | "https").then_some(url).ok_or_else(|| "must start with http:// or https://".into())
}

fn method(action: &Action) -> Result<Method, &'static str> {
    let wanted = action.method.as_deref().unwrap_or("POST");
    let known = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    let found = known.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(wanted));
    found.ok_or("must be GET, POST, PUT, PATCH or DELETE")
}

fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let name = name.parse().map_err(|_| "is not a header's name")?;
    Ok((name, HeaderValue::from_bytes(value.as_bytes()).map_err(|_| "holds a line break or a control character")?))
}

fn body_landing(action: &Action) -> Landing {
    match action.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(CONTENT_TYPE.as_str())) {
        Some((_, Text::Inline(content_type))) => Landing::of_body(content_type),
        _ => Landing::Json,
    }
}

impl Webhook {
    /// Reads every secret once, so that a missing one stops start-up and not a drain.
    pub fn new(action: Action) -> anyhow::Result<Self> {
        let webhook = Self { action, client: Mutex::default() };
        let (action, redactor) = (&webhook.action, &mut Redactor::default());
        for secret in action.secrets.values().chain(&action.signing_key) {
            secret.read().map_err(|reason| anyhow!(reason))?;
        }
        for (name, value) in &action.headers {
            if let Text::Secret(secret) = value {
                let value = secret.read().map_err(|reason| anyhow!(reason))?;
                header(name, &value).map_err(|reason| anyhow!("headers.{name}: {reason}"))?;
            }
        }
        if let Some(Text::Secret(secret)) = &action.url {
            secret.read().and_then(|url| parse_url(&url)).map_err(|reason| anyhow!("url: {reason}"))?;
        }
        webhook.client(redactor).map_err(|reason| anyhow!(redactor.redact(&reason, false)))?;
        Ok(webhook)
    }

    pub async fn perform(&self, call: &Call, result: &mut RunResult) {
        self.send(call, &event::of(call), || std::future::ready(Ok(None)), result).await;
    }

    /// `address` is asked before each attempt, and may replace the URL's host.
    pub(super) async fn send<F: Future<Output = Result<Option<SocketAddr>, String>>>(
        &self,
        call: &Call,
        event: &Value,
        address: impl Fn() -> F,
        result: &mut RunResult,
    ) {
        let mut pauses = retry::pauses(&call.run);
        loop {
            result.attempts += 1;
            let (attempts, mut redactor) = (result.attempts, Redactor::default());
            let attempt = async { self.attempt(event, address().await?, &mut redactor).await };
            let (outcome, asked_pause) = attempt.await.unwrap_or_else(|error| {
                (RunResult { error: redactor.redact(&error, false), ..RunResult::default() }, Duration::ZERO)
            });
            *result = RunResult { attempts, ..outcome };
            match pauses.next() {
                Some(pause) if !result.ok => tokio::time::sleep(pause.max(asked_pause)).await,
                _ => return,
            }
        }
    }

    /// The reply, and the pause that its `Retry-After` asks for.
    async fn attempt(
        &self,
        event: &Value,
        address: Option<SocketAddr>,
        redactor: &mut Redactor,
    ) -> Result<(RunResult, Duration), String> {
        let timeout = self.action.attempt_timeout.map_or(ATTEMPT_TIMEOUT, Into::into);
        let describe = |error: reqwest::Error| match error.is_timeout() {
            true => format!("no answer within {}", ebbtide_sdk::Duration::from(timeout)),
            false => ebbtide_text::causes(&error.without_url()),
        };
        let mut response = self.request(event, address, redactor)?.timeout(timeout).send().await.map_err(describe)?;
        let status = response.status();
        let pause = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
        let mut body = Vec::new();
        while body.len() <= MAX_READ
            && let Some(chunk) = response.chunk().await.map_err(describe)?
        {
            body.extend_from_slice(&chunk);
        }
        let result = RunResult {
            ok: status.is_success(),
            code: Some(status.as_u16().into()),
            body: redactor.redact(&String::from_utf8_lossy(&body), body.len() > MAX_READ),
            error: match status {
                _ if status.is_success() => String::new(),
                _ if status.is_redirection() => format!("HTTP {status}; redirects are not followed"),
                _ => format!("HTTP {status}"),
            },
            ..RunResult::default()
        };
        Ok((result, Duration::from_secs(pause.unwrap_or(0).into())))
    }

    fn request(
        &self,
        event: &Value,
        address: Option<SocketAddr>,
        redactor: &mut Redactor,
    ) -> Result<RequestBuilder, String> {
        let (action, mut variables) = (&self.action, event.clone());
        for (name, secret) in &action.secrets {
            variables["secrets"][name] = redactor.read(secret)?.into();
        }
        // The value, and the text that it was made from.
        let fill = |text: &Text, landing, redactor: &mut Redactor| match text {
            Text::Inline(source) => template::render(source, landing, &variables).map(|value| (value, source.clone())),
            Text::Secret(secret) => redactor.read(secret).map(|value| (value.clone(), value)),
        };

        let in_url = |reason: String| format!("url: {reason}");
        let (url, source) =
            fill(action.url.as_ref().ok_or("url: is required")?, Landing::Url, redactor).map_err(in_url)?;
        let url = parse_url(&url).map_err(in_url)?;
        redactor.hide_url(&url, &source);
        let url = address.into_iter().fold(url, pod::at);

        let mut headers = HeaderMap::new();
        for (name, text) in &action.headers {
            let in_header = |reason: &str| format!("headers.{name}: {reason}");
            let (value, source) = fill(text, Landing::Header, redactor).map_err(|reason| in_header(&reason))?;
            if !PUBLIC_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
                redactor.hide_words(&value, &source);
            }
            headers.extend([header(name, &value).map_err(in_header)?]);
        }

        let method = method(action)?;
        let body = match &action.body {
            Some(source) => template::render(source, body_landing(action), &variables)
                .map_err(|reason| format!("body: {reason}"))?,
            None if method == Method::GET => String::new(),
            None => ebbtide_text::escape_json(&event.to_string()),
        };
        let mut request = self.client(redactor)?.request(method, url);
        request = request.header("idempotency-key", event["id"].as_str().unwrap_or_default());
        if let Some(key) = &action.signing_key {
            let time = clock::now().unix_millis() / 1000;
            let mut mac = Hmac::<sha2::Sha256>::new_from_slice(redactor.read(key)?.as_bytes())
                .map_err(|error| error.to_string())?;
            mac.update(format!("{time}.{body}").as_bytes());
            let signature = format!("sha256={}", hex::encode(mac.finalize().into_bytes()));
            request = request.header("x-ebbtide-timestamp", time).header("x-ebbtide-signature", signature);
        }
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, JSON).body(body);
        }
        // Last, so that the config's headers replace ours.
        Ok(request.headers(headers))
    }

    fn client(&self, redactor: &mut Redactor) -> Result<Client, String> {
        let proxy = self.action.proxy.as_ref().map(|proxy| {
            let text = match proxy {
                Text::Inline(text) => text.clone(),
                Text::Secret(secret) => redactor.read(secret)?,
            };
            parse_url(&text).inspect(|url| redactor.hide_url(url, &text))
        });
        let pem = self
            .action
            .ca_file
            .as_ref()
            .map(|path| crate::certificates::read(path).map_err(|reason| format!("ca_file: {reason}")));
        let route = (proxy.transpose().map_err(|reason| format!("proxy: {reason}"))?, pem.transpose()?);
        let mut cached = self.client.lock();
        if let Some((_, client)) = cached.as_ref().filter(|(built_for, _)| *built_for == route) {
            return Ok(client.clone());
        }
        let describe = |error: reqwest::Error| ebbtide_text::causes(&error.without_url());
        let mut builder = Client::builder()
            .user_agent(concat!("ebbtide/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none());
        if self.action.kind == Kind::Pod {
            builder = builder.no_proxy();
        }
        if let Some(proxy) = &route.0 {
            builder = builder.proxy(Proxy::all(proxy.clone()).map_err(describe)?);
        }
        if let Some(pem) = &route.1 {
            builder = builder.tls_certs_merge(crate::certificates::parse(pem).map_err(|it| format!("ca_file: {it}"))?);
        }
        let client = builder.build().map_err(describe)?;
        *cached = Some((route, client.clone()));
        Ok(client)
    }
}
