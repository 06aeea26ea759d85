//! Lines of JSON, kept gzipped in a ring of ConfigMaps in the daemon's namespace.
//!
//! The newest page is added to until it is full, and then the oldest is overwritten.

use std::io::{Read, Take, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures::future::try_join_all;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};

const PAGES: u64 = 8;
/// Gzipped, and unpacked. A page is written whole for each addition, so it stays far below what a ConfigMap may hold.
pub const PAGE_BYTES: usize = 192 << 10;
pub const TEXT_BYTES: usize = 4 << 20;
const MOST_READ: usize = 2 * TEXT_BYTES;
/// Counts the pages that there have ever been.
const NUMBER: &str = "ebbtide.dev/page";

/// What a ring's ConfigMaps are called, before their number, and the file in each.
#[derive(Clone, Copy)]
pub struct Names {
    pub prefix: &'static str,
    pub key: &'static str,
}

impl Names {
    fn of(self, number: u64) -> String {
        format!("{}-{}", self.prefix, number % PAGES)
    }

    /// Those of all its ConfigMaps.
    pub fn all(self) -> impl Iterator<Item = String> {
        (0..PAGES).map(move |number| self.of(number))
    }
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
    fn of(configmap: ConfigMap, key: &str) -> Self {
        let number =
            configmap.annotations().get(NUMBER).and_then(|number| number.parse::<u32>().ok()).unwrap_or(0).into();
        let packed = configmap.binary_data.and_then(|mut data| data.remove(key)).unwrap_or_default().0;
        Self { number, version: configmap.metadata.resource_version, packed, filled: false }
    }

    fn text(&self) -> Take<GzDecoder<&[u8]>> {
        GzDecoder::new(&self.packed[..]).take(MOST_READ as u64)
    }

    /// A damaged page gives as much as can be read.
    fn read(&self) -> Vec<u8> {
        let mut text = Vec::new();
        let _ = self.text().read_to_end(&mut text);
        text
    }

    /// `unpacked` is the length of its text.
    fn is_full(&self, unpacked: usize) -> bool {
        self.packed.len() >= PAGE_BYTES || unpacked >= TEXT_BYTES
    }

    /// The page with these lines added, or the next one if this is full.
    fn extended(self, lines: &[u8]) -> Self {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        // Writing to memory cannot fail.
        let mut text = self.text();
        let _ = std::io::copy(&mut text, &mut encoder);
        let unpacked = MOST_READ - text.limit() as usize;
        if self.is_full(unpacked) {
            return Self { number: self.number + 1, ..Self::default() }.extended(lines);
        }
        let _ = encoder.write_all(lines);
        let page = Self { packed: encoder.finish().unwrap_or_default(), ..self };
        Self { filled: page.is_full(unpacked + lines.len()), ..page }
    }
}

pub struct Ring {
    configmaps: Api<ConfigMap>,
    names: Names,
    /// The newest page, as this process last wrote it.
    newest: Option<Page>,
}

impl Ring {
    pub fn new(client: Client, namespace: &str, names: Names) -> Self {
        Self { configmaps: Api::namespaced(client, namespace), names, newest: None }
    }

    /// Oldest first.
    async fn pages(&self) -> kube::Result<Vec<Page>> {
        let found = try_join_all(self.names.all().map(async |name| self.configmaps.get_opt(&name).await)).await?;
        let mut pages = Vec::from_iter(found.into_iter().flatten().map(|it| Page::of(it, self.names.key)));
        pages.sort_by_key(|page| page.number);
        Ok(pages)
    }

    /// Shows `take` every line, oldest first.
    pub async fn read(&self, mut take: impl FnMut(&str)) -> kube::Result<()> {
        for page in self.pages().await? {
            String::from_utf8_lossy(&page.read()).lines().for_each(&mut take);
        }
        Ok(())
    }

    /// Adds whole lines. It fails with a conflict if another process has written since this one last did.
    pub async fn append(&mut self, lines: Arc<[u8]>) -> kube::Result<()> {
        let page = match self.newest.take() {
            Some(page) => page,
            None => self.pages().await?.pop().unwrap_or_default(),
        };
        let page = tokio::task::spawn_blocking(move || page.extended(&lines)).await.unwrap_or_default();
        let (name, files) = (self.names.of(page.number), [(self.names.key.into(), ByteString(page.packed))]);
        let mut configmap = ConfigMap { binary_data: Some(files.into()), ..Default::default() };
        (configmap.metadata.name, configmap.metadata.resource_version) = (Some(name.clone()), page.version);
        configmap.annotations_mut().insert(NUMBER.into(), page.number.to_string());
        let apply = PatchParams::apply("ebbtide").force();
        let written = self.configmaps.patch(&name, &apply, &Patch::Apply(configmap)).await?;
        // Another process may begin the next page before we do, and no version would guard that.
        self.newest = (!page.filled).then(|| Page::of(written, self.names.key));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_page_is_left_as_it_is_and_the_ring_comes_round() {
        let page = Page::default().extended(b"one\n").extended(b"two\n");
        assert_eq!((page.number, page.read()), (0, b"one\ntwo\n".to_vec()));
        let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(PAGE_BYTES));
        let next = Page { number: PAGES - 1, version: Some("7".into()), ..page }.extended(&noise).extended(b"three\n");
        assert_eq!((next.number % PAGES, next.read(), next.version), (0, b"three\n".to_vec(), None));
    }
}
