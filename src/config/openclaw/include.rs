//! Joins a config file and all that it names in `$include` into one tree.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, mem};

use super::ConfigError;
use super::node::Node;
use super::sources::{MIB, SourceFiles, describe};
use crate::store::normalize;

// These two limits are OpenClaw's.
pub(super) const MAX_INCLUDE_BYTES: u64 = 2 * MIB;
const MAX_INCLUDE_DEPTH: usize = 10;
// These two are gwhealth's. A file counts each time it is included, which stops exponential growth.
const MAX_CONFIG_BYTES: u64 = 8 * MIB;
const MAX_INCLUDES: usize = 1000;

pub(super) fn load(path: &Path, sources: &mut SourceFiles) -> Result<Node, ConfigError> {
    let main_file = |problem| ConfigError::Unreadable(format!("the file {problem}"));
    let text = sources.read(path, MAX_CONFIG_BYTES).map_err(main_file)?;
    let mut root = Node::parse(&text, 0).map_err(main_file)?;
    let path = normalize(&std::path::absolute(path).map_err(describe).map_err(main_file)?);
    let mut includer =
        Includer { sources, folders: allowed_folders(&path), open: vec![], bytes: text.len(), includes: 0 };
    includer.expand_file(&mut root, path, 0).map_err(ConfigError::Unreadable)?;
    Ok(root)
}

struct Includer<'a> {
    sources: &'a mut SourceFiles,
    folders: Vec<PathBuf>,
    /// The files being expanded, outermost first.
    open: Vec<PathBuf>,
    bytes: usize,
    includes: usize,
}

impl Includer<'_> {
    fn expand_file(&mut self, node: &mut Node, path: PathBuf, depth: usize) -> Result<(), String> {
        self.open.push(path.clone());
        self.expand(node, &path, depth)?;
        self.open.pop();
        Ok(())
    }

    fn expand(&mut self, node: &mut Node, file: &Path, depth: usize) -> Result<(), String> {
        let map = match node {
            Node::List(items) => {
                return items.iter_mut().try_for_each(|item| self.expand(item, file, depth + 1));
            }
            Node::Map(map) => map,
            _ => return Ok(()),
        };
        let targets = map.shift_remove("$include");
        map.values_mut().try_for_each(|value| self.expand(value, file, depth + 1))?;
        let Some(targets) = targets else { return Ok(()) };

        let has_siblings = !map.is_empty();
        let mut included = Node::Map(Box::default());
        for target in if let Node::List(list) = targets { list } else { vec![targets] } {
            let target = target.text().ok_or("an $include is neither a path nor a list of paths")?;
            included.merge(self.include(normalize(&file.with_file_name("").join(target)), depth)?);
        }
        let siblings = mem::replace(node, included);
        if has_siblings {
            if !matches!(node, Node::Map(_)) {
                return Err("an $include has keys beside it, but does not give an object".into());
            }
            node.merge(siblings);
        }
        Ok(())
    }

    fn include(&mut self, path: PathBuf, depth: usize) -> Result<Node, String> {
        let mut node = self
            .read(&path)
            .and_then(|text| Node::parse(&text, depth))
            .map_err(|problem| format!("an included file {problem}"))?;
        self.expand_file(&mut node, path, depth)?;
        Ok(node)
    }

    fn read(&mut self, path: &Path) -> Result<String, String> {
        if self.open.iter().any(|open| open == path) {
            return Err("includes itself in a loop".into());
        }
        if self.open.len() > MAX_INCLUDE_DEPTH {
            return Err(format!("is more than {MAX_INCLUDE_DEPTH} includes deep"));
        }
        if !self.folders.iter().any(|folder| path.starts_with(folder)) {
            return Err("is outside the config's folder".into());
        }
        // Read before the link checks, so that the file is watched and its repair is seen.
        let text = self.sources.read(path, MAX_INCLUDE_BYTES)?;
        let real = path.canonicalize().map_err(describe)?;
        if !self.folders.iter().flat_map(fs::canonicalize).any(|folder| real.starts_with(folder)) {
            return Err("links to a file outside the config's folder".into());
        }
        if real.metadata().map_err(describe)?.nlink() > 1 {
            return Err("has hard links".into());
        }
        self.includes += 1;
        self.bytes += text.len();
        if self.includes > MAX_INCLUDES || self.bytes as u64 > MAX_CONFIG_BYTES {
            return Err(format!(
                "takes the config past {MAX_INCLUDES} includes or {} MiB",
                MAX_CONFIG_BYTES / MIB
            ));
        }
        Ok(text)
    }
}

fn allowed_folders(config: &Path) -> Vec<PathBuf> {
    let extra = env::var_os("OPENCLAW_INCLUDE_ROOTS").unwrap_or_default();
    let extra = env::split_paths(&extra).filter_map(|folder| match folder.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => folder.is_absolute().then_some(folder),
    });
    extra.chain([config.with_file_name("")]).map(|folder| normalize(&folder)).collect()
}
