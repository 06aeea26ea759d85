//! The accounts of past rounds, kept in a ring of ConfigMaps in the daemon's namespace.
//!
//! Each page holds gzipped lines of JSON. The newest is added to until it is full, and then the oldest is overwritten.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use ebbtide_core::record::Account;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use futures::future::try_join_all;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;

const PAGES: u64 = 8;
/// Gzipped, and unpacked. A page is written whole for each addition, so it stays far below what a ConfigMap may hold.
const PAGE_BYTES: usize = 192 << 10;
const TEXT_BYTES: usize = 4 << 20;
const KEY: &str = "rounds.jsonl.gz";
/// Counts the pages that there have ever been.
const NUMBER: &str = "ebbtide.dev/page";
/// In a storm, accounts gather for this long, and are written together.
const WRITE_INTERVAL: Duration = Duration::from_millis(500);

/// The names of the ConfigMaps.
pub fn names() -> impl Iterator<Item = String> {
    (0..PAGES).map(name)
}

fn name(number: u64) -> String {
    format!("ebbtide-history-{}", number % PAGES)
}

#[derive(Default)]
struct Page {
    number: u64,
    version: Option<String>,
    packed: Vec<u8>,
    /// The last addition has made it full.
    filled: bool,
}

impl Page {
    fn of(configmap: ConfigMap) -> Self {
        let number =
            configmap.annotations().get(NUMBER).and_then(|number| number.parse::<u32>().ok()).unwrap_or(0).into();
        let packed = configmap.binary_data.and_then(|mut data| data.remove(KEY)).unwrap_or_default().0;
        Self { number, version: configmap.metadata.resource_version, packed, filled: false }
    }

    /// A damaged page gives as much as can be read.
    fn text(&self) -> Vec<u8> {
        let mut text = Vec::new();
        let _ = GzDecoder::new(&self.packed[..]).take(2 * TEXT_BYTES as u64).read_to_end(&mut text);
        text
    }

    /// `unpacked` is the length of its text.
    fn is_full(&self, unpacked: usize) -> bool {
        self.packed.len() >= PAGE_BYTES || unpacked >= TEXT_BYTES
    }

    /// The page with these lines added, or the next one if this is full.
    fn extended(self, lines: &[u8]) -> Self {
        let text = self.text();
        let (mut page, text) = if self.is_full(text.len()) {
            (Self { number: self.number + 1, ..Self::default() }, Vec::new())
        } else {
            (self, text)
        };
        page.packed.clear();
        // Reading from memory cannot fail.
        let _ = GzEncoder::new(text.chain(lines), Compression::fast()).read_to_end(&mut page.packed);
        page.filled = page.is_full(text.len() + lines.len());
        page
    }
}

/// The history of one namespace's daemon.
pub struct History {
    configmaps: Api<ConfigMap>,
    /// Lines that wait for the next write.
    waiting: Mutex<Vec<Vec<u8>>>,
    /// The newest page, as this process last wrote it. It is locked during a write.
    newest: tokio::sync::Mutex<Option<Page>>,
}

impl History {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { configmaps: Api::namespaced(client, namespace), waiting: Mutex::default(), newest: Default::default() }
    }

    /// Oldest first.
    async fn pages(&self) -> kube::Result<Vec<Page>> {
        let found = try_join_all(names().map(async |name| self.configmaps.get_opt(&name).await)).await?;
        let mut pages = Vec::from_iter(found.into_iter().flatten().map(Page::of));
        pages.sort_by_key(|page| page.number);
        Ok(pages)
    }

    /// Every round, oldest first. Of one that was written twice, the later account counts.
    pub async fn read(&self) -> kube::Result<Vec<Account>> {
        let mut rounds = BTreeMap::new();
        for page in self.pages().await? {
            for line in page.text().split(|byte| *byte == b'\n') {
                let account = serde_json::from_slice::<Account>(line).ok();
                rounds.extend(account.map(|it| ((it.planned, it.instance_id.clone()), it)));
            }
        }
        Ok(rounds.into_values().collect())
    }

    /// Returns once the account is stored, by this call or by another.
    pub async fn add(&self, account: &Account) -> kube::Result<()> {
        let line = format!("{}\n", json!(account)).into_bytes();
        self.waiting.lock().push(line.clone());
        // Whatever becomes of this call, nothing is left behind to pile up.
        let _leave = Leave(self, &line);
        let mut newest = self.newest.lock().await;
        if !self.waiting.lock().contains(&line) {
            return Ok(());
        }
        tokio::time::sleep(WRITE_INTERVAL).await;
        let (mut lines, mut bytes) = (vec![line.clone()], 0);
        lines.extend(self.waiting.lock().iter().filter(|other| **other != line).cloned().take_while(|other| {
            bytes += other.len();
            bytes <= 2 * PAGE_BYTES
        }));
        let page = match newest.take() {
            Some(page) => page,
            None => self.pages().await?.pop().unwrap_or_default(),
        };
        let text = lines.concat();
        let page = tokio::task::spawn_blocking(move || page.extended(&text)).await.unwrap_or_default();
        let mut configmap =
            ConfigMap { binary_data: Some([(KEY.into(), ByteString(page.packed))].into()), ..Default::default() };
        (configmap.metadata.name, configmap.metadata.resource_version) = (Some(name(page.number)), page.version);
        configmap.annotations_mut().insert(NUMBER.into(), page.number.to_string());
        let apply = PatchParams::apply("ebbtide").force();
        let written = self.configmaps.patch(&name(page.number), &apply, &Patch::Apply(configmap)).await?;
        // Another leader may begin the next page before we do, and no version would guard that.
        *newest = (!page.filled).then(|| Page::of(written));
        self.waiting.lock().retain(|other| !lines.contains(other));
        Ok(())
    }
}

struct Leave<'a>(&'a History, &'a Vec<u8>);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        self.0.waiting.lock().retain(|other| other != self.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_page_is_left_as_it_is_and_the_ring_comes_round() {
        let page = Page::default().extended(b"one\n").extended(b"two\n");
        assert_eq!((page.number, page.text()), (0, b"one\ntwo\n".to_vec()));
        let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(PAGE_BYTES));
        let next = Page { number: PAGES - 1, version: Some("7".into()), ..page }.extended(&noise).extended(b"three\n");
        assert_eq!((name(next.number), next.text(), next.version), (name(0), b"three\n".to_vec(), None));
    }
}
