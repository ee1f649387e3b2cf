//! A folder or an S3 bucket, through `object_store`. A write is durable once it has returned.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use itertools::Itertools;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    ClientConfigKey, CredentialProvider, GetResultPayload, ObjectStore, ObjectStoreExt, RetryConfig,
    WriteMultipart,
};

use super::errors::no_scratch;
use crate::config::{StoreSettings, StoreUrl};
use crate::model::{Error, Result};
use crate::threads::BlockingRuntime;

/// The smallest part that S3 takes in a multipart upload.
const PART_BYTES: usize = 5 << 20;

/// Paths are relative to the store's root, with `/` between their parts. Every call blocks.
#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    runtime: Arc<BlockingRuntime>,
    root: Path,
    /// The root, if it is a folder.
    folder: Option<PathBuf>,
    name: String,
}

impl Store {
    /// It does not contact the store, so it succeeds while the store is unreachable.
    pub fn open(settings: &StoreSettings) -> Result<Self> {
        let objects: Arc<dyn ObjectStore>;
        let root;
        let mut folder = None;
        match &settings.url {
            StoreUrl::Folder(given) => {
                let absolute = resolve(given).map_err(|error| unusable(settings, error))?;
                objects = Arc::new(LocalFileSystem::new().with_fsync(true));
                root = Path::from_absolute_path(&absolute);
                folder = Some(absolute);
            }
            StoreUrl::S3 { bucket, prefix } => {
                objects = Arc::new(open_bucket(bucket, settings)?);
                root = Path::parse(prefix);
            }
        }
        let runtime = BlockingRuntime::new()?.into();
        Ok(Self {
            objects,
            runtime,
            root: root.map_err(|error| unusable(settings, error))?,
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
        self.root.parts().chain(path.split('/').map(Into::into)).collect()
    }

    fn run<T>(&self, work: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.block_on(work).map_err(|error| store_error(&error).at(&self.name))
    }

    /// Checks that files could be written. In a bucket it writes a trial file, lists, and deletes the file.
    pub fn check(&self) -> Result<()> {
        let Some(folder) = &self.folder else {
            let trial = format!("check-{:x}", fastrand::u64(..));
            self.put(&trial, Vec::new())?;
            self.folders()?;
            return self.delete(&trial);
        };
        let existing = folder.ancestors().find(|above| above.exists()).unwrap_or(folder);
        tempfile::tempfile_in(existing).map(drop).map_err(|error| {
            Error::conflict(error, "Name a folder that Freshet's user may write to").at(&self.name)
        })
    }

    pub fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.run(self.objects.put(&self.path(path), bytes.into())).map(drop)
    }

    /// Stores a whole file, with only a part or two of it in memory at a time.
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
                Err(error) => {
                    // The first failure is the one to report, whether or not the parts can be cleared away.
                    let _ = self.run(upload.abort());
                    return Err(error);
                }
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
                copy.rewind().map_err(no_scratch)?;
                Ok(copy)
            }
        }
    }

    /// `other` must be a part of the same store, which then copies the file by itself.
    pub fn copy_from(&self, other: &Self, from: &str, to: &str) -> Result<()> {
        self.run(self.objects.copy(&other.path(from), &self.path(to)))
    }

    /// A file that is not there counts as deleted.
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
            path.parts().skip(self.root.parts().count()).map(|part| part.as_ref().to_owned()).join("/")
        };
        let mut paths: Vec<String> = self.run(
            self.objects.list(Some(&self.path(folder))).map_ok(|file| relative(&file.location)).try_collect(),
        )?;
        paths.sort();
        Ok(paths)
    }

    /// The names of the folders directly under the root.
    pub fn folders(&self) -> Result<Vec<String>> {
        let listed = self.run(self.objects.list_with_delimiter(Some(&self.root)))?;
        Ok(listed.common_prefixes.iter().filter_map(Path::filename).map(String::from).collect())
    }

    /// Deletes what killed writes have left in a folder. Those files are named `NAME#N`, and `object_store`
    /// neither lists nor deletes them.
    pub fn delete_unfinished(&self, older_than: Duration) {
        let mut folders = self.folder.as_slice().to_vec();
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

fn unusable(settings: &StoreSettings, cause: impl std::fmt::Display) -> Error {
    Error::usage(cause, "Correct segment.store and segment.store.s3.*").at(&settings.url)
}

/// The `AWS_*` variables apply, and `segment.store.s3.*` overrides them.
fn open_bucket(bucket: &str, settings: &StoreSettings) -> Result<AmazonS3> {
    let retry = RetryConfig {
        max_retries: 2,
        // A download that breaks off is resumed only within this time.
        retry_timeout: Duration::from_secs(600),
        ..RetryConfig::default()
    };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    // By default a whole transfer must end within 30 s, however large it is. The second limit is on each wait
    // for the server, which includes sending a part, or a whole copy.
    for (key, value) in [(ClientConfigKey::Timeout, "1h"), (ClientConfigKey::ReadTimeout, "2m")] {
        let key = AmazonS3ConfigKey::Client(key);
        if builder.get_config_value(&key).is_none_or(|set| set == "30s") {
            builder = builder.with_config(key, value);
        }
    }
    for (name, value) in settings.s3.get() {
        let key = name.parse().map_err(|_| unusable(settings, format!("there is no S3 setting {name}")))?;
        // `AWS_ENDPOINT_URL_S3` sets the second, which beats the first.
        let key = if key == AmazonS3ConfigKey::Endpoint { AmazonS3ConfigKey::S3Endpoint } else { key };
        builder = builder.with_config(key, value.0);
    }
    let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    if endpoints
        .iter()
        .find_map(|key| builder.get_config_value(key))
        .is_some_and(|url| url.starts_with("http://"))
    {
        builder = builder.with_allow_http(true);
    }
    if settings.keys().is_some() {
        builder = builder.with_credentials(Arc::new(RotatingKeys(settings.clone())));
    }
    builder.build().map_err(|error| unusable(settings, error))
}

/// Signs each request with the keys that the properties have at that moment.
#[derive(Debug)]
struct RotatingKeys(StoreSettings);

#[async_trait::async_trait]
impl CredentialProvider for RotatingKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let gone =
            || object_store::Error::Generic { store: "S3", source: "its keys are no longer set".into() };
        self.0.keys().map(Arc::new).ok_or_else(gone)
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

/// Every failure of the store is an outage.
fn store_error(error: &object_store::Error) -> Error {
    // S3's own reply may quote the request's headers, a session token among them.
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default();
    let cause = format!("{}{code}", text.split('<').next().unwrap_or_default());
    Error::outage(
        cause,
        "Check that segment.store is there, has room, and lets Freshet's user read, write, list and delete",
    )
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;

    use super::*;
    use crate::config::Config;
    use crate::model::ErrorKind;

    /// A bucket that answers one request, after a while, and then goes away.
    fn slow_bucket(delay: Duration, property: &str) -> Store {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let properties = [
            "segment.store=s3://bucket/prefix".into(),
            format!("segment.store.s3.endpoint=http://{}", listener.local_addr().unwrap()),
            "segment.store.s3.access_key_id=id".into(),
            "segment.store.s3.secret_access_key=secret".into(),
            format!("segment.store.s3.{property}"),
        ];
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            drop(listener);
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            std::thread::sleep(delay);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nETag: \"1\"\r\nContent-Length: 0\r\n\r\n");
        });
        Store::open(Config::load(None, &properties).unwrap().settings.store.as_ref().unwrap()).unwrap()
    }

    #[test]
    #[ignore = "takes over half a minute"]
    fn a_request_may_take_longer_than_the_clients_own_default() {
        slow_bucket(Duration::from_secs(32), "region=here").put("file", Vec::new()).unwrap();
    }

    #[test]
    fn a_server_that_stays_silent_for_the_read_timeout_is_an_outage() {
        let store = slow_bucket(Duration::from_secs(100), "read_timeout=100ms");
        assert_eq!(store.put("file", Vec::new()).unwrap_err().kind, ErrorKind::Outage);
    }
}
