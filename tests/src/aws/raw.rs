//! Calls to EC2, IAM, SSM and EventBridge, for which no SDK crate is built. They share no code with the daemon's client.

use serde_json::Value;

use super::REGION;
use crate::http_client;

/// Makes unsigned calls to the stand-in or to moto at this URL.
#[derive(Clone)]
pub struct RawClient(pub String);

impl RawClient {
    /// Calls EC2 with a form such as `InstanceId.1=i-1`. Gives the reply's XML, the error's code, or `no answer`.
    pub async fn ec2(&self, action: &str, form: &str) -> Result<String, String> {
        self.query("ec2", format!("Action={action}&Version=2016-11-15&{form}")).await
    }

    /// Likewise for IAM.
    pub async fn iam(&self, action: &str, form: &str) -> Result<String, String> {
        self.query("iam", format!("Action={action}&Version=2010-05-08&{form}")).await
    }

    /// Calls SSM. Gives the reply, the error's code, or `no answer`.
    pub async fn ssm(&self, action: &str, parameters: &Value) -> Result<Value, String> {
        self.json("ssm", &format!("AmazonSSM.{action}"), parameters).await
    }

    /// Likewise for EventBridge.
    pub async fn events(&self, action: &str, parameters: &Value) -> Result<Value, String> {
        self.json("events", &format!("AWSEvents.{action}"), parameters).await
    }

    async fn query(&self, service: &str, form: String) -> Result<String, String> {
        let request = self.post(service).header("content-type", "application/x-www-form-urlencoded");
        let (ok, xml) = send(request.body(form)).await?;
        if ok { Ok(xml) } else { Err(xml_texts(&xml, "Code").concat()) }
    }

    async fn json(&self, service: &str, target: &str, parameters: &Value) -> Result<Value, String> {
        let request = self.post(service).header("content-type", "application/x-amz-json-1.1");
        let (ok, text) = send(request.header("x-amz-target", target).body(parameters.to_string())).await?;
        let reply: Value = serde_json::from_str(&text).expect("a JSON reply");
        if ok {
            Ok(reply)
        } else {
            Err(reply["__type"].as_str().and_then(|it| it.rsplit('#').next()).expect("a code").into())
        }
    }

    /// moto tells the services apart by the signature's scope, and does not check the signature.
    fn post(&self, service: &str) -> reqwest::RequestBuilder {
        let scope = format!("testing/20300101/{REGION}/{service}/aws4_request");
        let authorization = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
        http_client(None).post(&self.0).header("authorization", authorization)
    }
}

async fn send(request: reqwest::RequestBuilder) -> Result<(bool, String), String> {
    let response = request.send().await.map_err(|_| "no answer")?;
    Ok((response.status().is_success(), response.text().await.map_err(|_| "no answer")?))
}

/// The content of each element of this name, still escaped.
pub fn xml_texts<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    let end = format!("</{name}>");
    xml.split(&format!("<{name}>")).skip(1).filter_map(|rest| Some(rest.split_once(&end)?.0)).collect()
}
