//! A folder or an S3 bucket, through `object_store`. What a write has returned from is durable.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    ClientConfigKey, GetResultPayload, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart,
};
use tokio::runtime::Runtime;

use super::no_scratch;
use crate::config::{StoreSettings, StoreUrl};
use crate::model::{Error, Result};

/// The least that S3 takes for a part of an upload.
const PART_BYTES: usize = 5 << 20;

#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    runtime: Arc<Runtime>,
    root: Path,
    /// The root, if it is a folder.
    folder: Option<PathBuf>,
    name: String,
}

impl Store {
    /// It does no I/O, so that a store which is away can be waited for.
    pub fn open(settings: &StoreSettings) -> Result<Self> {
        let unusable = |cause: String| {
            Error::usage(cause, "Correct segment.store and segment.store.s3.*").at(&settings.url)
        };
        let (objects, root, folder): (Arc<dyn ObjectStore>, _, _) = match &settings.url {
            StoreUrl::Folder(folder) => {
                let folder = resolve(folder).map_err(|error| unusable(error.to_string()))?;
                (
                    Arc::new(LocalFileSystem::new().with_fsync(true)),
                    Path::from_absolute_path(&folder),
                    Some(folder),
                )
            }
            StoreUrl::S3 { bucket, prefix } => {
                let retry = RetryConfig {
                    max_retries: 2,
                    // A download that breaks off is resumed only within this time.
                    retry_timeout: Duration::from_secs(600),
                    ..RetryConfig::default()
                };
                let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
                // The default is 30 s for a whole transfer, however large. The second limit is on each wait for
                // the server, which takes in the sending of a part, or a copy.
                for (key, value) in [(ClientConfigKey::Timeout, "1h"), (ClientConfigKey::ReadTimeout, "2m")] {
                    let key = AmazonS3ConfigKey::Client(key);
                    if builder.get_config_value(&key).is_none_or(|set| set == "30s") {
                        builder = builder.with_config(key, value);
                    }
                }
                for (key, value) in &settings.s3 {
                    builder = builder.with_config(
                        key.parse().map_err(|_| unusable(format!("there is no S3 setting {key}")))?,
                        &value.0,
                    );
                }
                let is_plain = builder
                    .get_config_value(&AmazonS3ConfigKey::Endpoint)
                    .is_some_and(|url| url.starts_with("http://"));
                let builder = if is_plain { builder.with_allow_http(true) } else { builder };
                (
                    Arc::new(builder.build().map_err(|error| unusable(error.to_string()))?),
                    Path::parse(prefix),
                    None,
                )
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::outage(error, "Raise the limit on open files"))?.into();
        Ok(Self {
            objects,
            runtime,
            root: root.map_err(|error| unusable(error.to_string()))?,
            folder,
            name: settings.url.to_string(),
        })
    }

    /// The part of the store under a folder.
    pub fn within(&self, folder: &str) -> Self {
        Self {
            root: self.path(folder),
            folder: self.folder.as_ref().map(|root| root.join(folder)),
            name: format!("{}/{folder}", self.name.trim_end_matches('/')),
            ..self.clone()
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Each part is escaped, so no path leads out of the root.
    fn path(&self, path: &str) -> Path {
        Path::from_iter(self.root.parts().chain(path.split('/').map(Into::into)))
    }

    fn run<T>(&self, work: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.block_on(work).map_err(|error| classify(&error).at(&self.name))
    }

    /// Whether files could be written. In a bucket it tries one, and deletes it.
    pub fn check(&self) -> Result<()> {
        let Some(folder) = &self.folder else {
            let trial = format!("check-{:x}", fastrand::u64(..));
            return self
                .put(&trial, Vec::new())
                .and_then(|()| self.folders())
                .and_then(|_| self.delete(&trial));
        };
        let existing = folder.ancestors().find(|above| above.exists()).unwrap_or(folder);
        tempfile::tempfile_in(existing).map(drop).map_err(|error| {
            Error::conflict(error, "Name a folder that Freshet's user may write to").at(&self.name)
        })
    }

    pub fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.run(self.objects.put(&self.path(path), bytes.into())).map(drop)
    }

    pub fn upload(&self, path: &str, mut file: File) -> Result<()> {
        file.rewind().map_err(no_scratch)?;
        let mut next_part = || {
            let mut part = Vec::new();
            (&mut file).take(PART_BYTES as u64).read_to_end(&mut part).map(|_| part).map_err(no_scratch)
        };
        let mut part = next_part()?;
        if part.len() < PART_BYTES {
            return self.put(path, part);
        }
        let mut upload = WriteMultipart::new_with_chunk_size(
            self.run(self.objects.put_multipart(&self.path(path)))?,
            PART_BYTES,
        );
        while !part.is_empty() {
            let sent = self.run(async {
                upload.put(part.into());
                upload.wait_for_capacity(1).await
            });
            match sent.and_then(|()| next_part()) {
                Ok(next) => part = next,
                Err(error) => return Err(self.run(upload.abort()).map_or(error.clone(), |()| error)),
            }
        }
        self.run(upload.finish()).map(drop)
    }

    /// The file itself, or a temporary copy.
    pub fn fetch(&self, path: &str) -> Result<File> {
        match self.run(self.objects.get(&self.path(path)))?.payload {
            GetResultPayload::File(file, _) => Ok(file),
            GetResultPayload::Stream(mut stream) => {
                let mut copy = tempfile::tempfile().map_err(no_scratch)?;
                while let Some(bytes) = self.run(stream.try_next())? {
                    copy.write_all(&bytes).map_err(no_scratch)?;
                }
                copy.rewind().map(|()| copy).map_err(no_scratch)
            }
        }
    }

    /// Within one store, which moves no data through this process.
    pub fn copy_from(&self, other: &Self, from: &str, to: &str) -> Result<()> {
        self.run(self.objects.copy(&other.path(from), &self.path(to)))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.run(async {
            match self.objects.delete(&self.path(path)).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                result => result,
            }
        })
    }

    /// The path of every file under a folder, in order.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let relative = |path: &Path| {
            Vec::from_iter(path.parts().skip(self.root.parts().count()).map(|part| part.as_ref().to_owned()))
                .join("/")
        };
        let mut paths: Vec<String> = self.run(
            self.objects.list(Some(&self.path(folder))).map_ok(|file| relative(&file.location)).try_collect(),
        )?;
        paths.sort();
        Ok(paths)
    }

    pub fn folders(&self) -> Result<Vec<String>> {
        let listed = self.run(self.objects.list_with_delimiter(Some(&self.root)))?;
        Ok(listed.common_prefixes.iter().filter_map(Path::filename).map(String::from).collect())
    }

    /// In a folder, a write that was killed leaves `NAME#N`, which `object_store` neither lists nor deletes.
    pub fn delete_unfinished(&self, older_than: Duration) {
        let mut folders = Vec::from_iter(self.folder.clone());
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let Ok(metadata) = entry.metadata() else { continue };
                let is_old =
                    metadata.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age > older_than));
                if metadata.is_dir() {
                    folders.push(entry.path());
                } else if is_old && entry.file_name().to_string_lossy().contains('#') {
                    let _ = std::fs::remove_file(entry.path());
                }
            }
        }
    }
}

/// An absolute path with no `..`, of a folder that need not exist yet.
fn resolve(folder: &std::path::Path) -> std::io::Result<PathBuf> {
    let absolute = std::path::absolute(folder)?;
    let existing = absolute
        .ancestors()
        .find_map(|above| Some(above.canonicalize().ok()?.join(absolute.strip_prefix(above).ok()?)));
    Ok(existing.unwrap_or(absolute).components().collect())
}

fn classify(error: &object_store::Error) -> Error {
    // S3's own reply may quote the request's headers, a session token among them.
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default();
    let cause = format!("{}{code}", text.split('<').next().unwrap_or_default());
    Error::outage(
        cause,
        "Check that segment.store is there, has room, and lets Freshet's user read, write, list and delete",
    )
}
