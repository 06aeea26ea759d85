//! AWS's JSON and query protocols, turned into JSON values and back so that the services need not care.

use std::fmt::Write;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

/// No real list is this long, and an index beyond it would only allocate.
const LONGEST_LIST: usize = 10_000;

/// A refusal.
#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
}

pub(super) type Reply = Result<Value, Refusal>;

/// The usual kind: the caller's fault.
pub(super) fn refuse<T>(code: &str, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { status: 400, code: code.into(), message: message.into() })
}

pub(super) struct Request {
    pub service: &'static str,
    pub action: String,
    pub params: Value,
}

impl Request {
    pub fn parse(headers: &HeaderMap, body: &[u8]) -> Self {
        if let Some((prefix, action)) = headers.get("x-amz-target").and_then(|it| it.to_str().ok()?.split_once('.')) {
            let service = match prefix {
                "AmazonSQS" => "sqs",
                "AmazonSSM" => "ssm",
                "AWSEvents" => "events",
                _ => "unknown-json",
            };
            return Self { service, action: action.into(), params: serde_json::from_slice(body).unwrap_or_default() };
        }
        let (mut service, mut action, mut params) = ("unknown", String::new(), json!({}));
        for (key, value) in url::form_urlencoded::parse(body) {
            match (&*key, &*value) {
                ("Action", _) => action = value.into(),
                ("Version", "2011-01-01") => service = "autoscaling",
                ("Version", "2016-11-15") => service = "ec2",
                ("Version", "2012-06-01") => service = "elb",
                ("Version", "2015-12-01") => service = "elbv2",
                ("Version", "2010-05-08") => service = "iam",
                ("Version", "2010-03-31") => service = "sns",
                ("Version", "2011-06-15") => service = "sts",
                _ => *key.split('.').filter(|part| *part != "member").fold(&mut params, descend) = value.into(),
            }
        }
        Self { service, action, params }
    }

    /// A text parameter; empty if absent.
    pub fn text(&self, key: &str) -> &str {
        text(&self.params[key])
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        number(&self.params[key])
    }

    pub fn list(&self, key: &str) -> &[Value] {
        self.params[key].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn texts(&self, key: &str) -> Vec<&str> {
        self.list(key).iter().map(text).collect()
    }

    pub fn unsupported(&self) -> Reply {
        refuse("InvalidAction", format!("the stand-in does not implement {}:{}", self.service, self.action))
    }

    /// One page of `items` and the token for the next, going by the named parameters and the service's largest page.
    pub fn page<T>(
        &self,
        items: Vec<T>,
        token: &str,
        size: &str,
        most: usize,
    ) -> Result<(Vec<T>, Option<String>), Refusal> {
        let size = self.number(size).map_or(most, |size| size as usize);
        let start = if self.text(token).is_empty() { Some(0) } else { self.number(token) };
        let Some(start) = start.filter(|_| (1..=most).contains(&size)) else {
            return refuse("ValidationError", format!("bad {token}, or a page size outside 1 to {most}"));
        };
        let end = (start as usize).saturating_add(size);
        let next = (end < items.len()).then(|| end.to_string());
        Ok((items.into_iter().skip(start as usize).take(size).collect(), next))
    }

    pub fn respond(&self, reply: Reply) -> Response {
        let status = StatusCode::from_u16(reply.as_ref().map_or_else(|no| no.status, |_| 200)).expect("an HTTP status");
        let blame = if status.is_server_error() { "Receiver" } else { "Sender" };
        let (action, id) = (&self.action, super::uuid());
        let mut headers = HeaderMap::new();
        let mut header = |name: &'static str, value: &str| headers.insert(name, value.parse().expect("a header value"));
        header("x-amzn-requestid", &id);

        if ["sqs", "ssm", "events", "unknown-json"].contains(&self.service) {
            header("content-type", &format!("application/x-amz-json-1.{}", u8::from(self.service != "sqs")));
            let body = reply.unwrap_or_else(|Refusal { code, message, .. }| {
                if self.service == "sqs" {
                    // SQS once spoke the query protocol, and clients still go by the codes that it had then.
                    let old = match code.as_str() {
                        "QueueDoesNotExist" => "AWS.SimpleQueueService.NonExistentQueue".into(),
                        "MessageNotInflight"
                        | "EmptyBatchRequest"
                        | "TooManyEntriesInBatchRequest"
                        | "BatchEntryIdsNotDistinct" => format!("AWS.SimpleQueueService.{code}"),
                        _ => code.clone(),
                    };
                    header("x-amzn-query-error", &format!("{old};{blame}"));
                }
                json!({"__type": format!("com.amazonaws.{}#{code}", self.service), "message": message})
            });
            return (status, headers, body.to_string()).into_response();
        }

        header("content-type", "text/xml");
        let (root, body) = match (reply, self.service == "ec2") {
            (Ok(result), true) => (format!("{action}Response"), result),
            // Clients want the result first, and fields are written in name order: the request id stays in its header.
            (Ok(result), false) => (format!("{action}Response"), json!({format!("{action}Result"): result})),
            (Err(no), true) => (
                "Response".into(),
                json!({"Errors": {"Error": {"Code": no.code, "Message": no.message}}, "RequestID": id}),
            ),
            (Err(no), false) => (
                "ErrorResponse".into(),
                json!({"Error": {"Type": blame, "Code": no.code, "Message": no.message}, "RequestId": id}),
            ),
        };
        let mut xml = String::new();
        element(&mut xml, &root, &body, if self.service == "ec2" { "item" } else { "member" });
        (status, headers, xml).into_response()
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A number, which the query protocol sends as text.
pub(super) fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

/// One step along a key such as `Targets.1.Id`, making room as it goes.
fn descend<'a>(parent: &'a mut Value, part: &str) -> &'a mut Value {
    let Some(position) = part.parse().ok().filter(|position| (1..=LONGEST_LIST).contains(position)) else {
        if !parent.is_object() {
            *parent = json!({});
        }
        return &mut parent[part];
    };
    if !parent.is_array() {
        *parent = json!([]);
    }
    let items = parent.as_array_mut().expect("just made a list");
    items.resize(items.len().max(position), Value::Null);
    &mut items[position - 1]
}

fn element(xml: &mut String, name: &str, value: &Value, item: &str) {
    if value.is_null() {
        return;
    }
    let _ = write!(xml, "<{name}>");
    match value {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| element(xml, name, value, item)),
        Value::Array(items) => items.iter().for_each(|value| element(xml, item, value, item)),
        Value::String(text) => xml.push_str(&quick_xml::escape::escape(text.as_str())),
        other => xml.push_str(&other.to_string()),
    }
    let _ = write!(xml, "</{name}>");
}
