//! Choosing CPUs, and pinning to them.

use crate::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Keeps this thread, and those that it starts, on `cpus`. An empty list changes nothing.
pub fn pin(cpus: &[usize]) -> Result<()> {
    if cpus.is_empty() {
        return Ok(());
    }
    let mut set = CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
    // The kernel drops the CPUs that it cannot give, and fails only if none is left.
    let granted = sched_setaffinity(None, &set).map_or(Ok(Vec::new()), |()| allowed())?;
    match cpus.iter().find(|cpu| !granted.contains(cpu)) {
        Some(cpu) => Err(format!("cannot run on CPU {cpu}: it is absent or not allowed").into()),
        None => Ok(()),
    }
}

/// The CPUs of a local client and its server: those asked for, or else two different ones.
pub fn pair(asked: &[usize]) -> Result<Option<[usize; 2]>> {
    // Trying them here gives the error before anything has started.
    pin(asked)?;
    match *asked {
        [] => {}
        [both] => return Ok(Some([both; 2])),
        [client, server] => return Ok(Some([client, server])),
        _ => {
            return Err("a local pair takes at most two CPUs: the client's and the server's".into());
        }
    }
    let [first, ref others @ ..] = allowed()?[..] else { return Ok(None) };
    // Two threads of one core share its caches and its time, which is seldom the case of interest.
    let apart = others.iter().find(|&&other| siblings(other) != siblings(first));
    Ok(Some([first, *apart.or(others.first()).unwrap_or(&first)]))
}

fn allowed() -> Result<Vec<usize>> {
    let set = sched_getaffinity(None).map_err(|why| format!("cannot list the CPUs: {why}"))?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

fn siblings(cpu: usize) -> Option<Vec<u8>> {
    std::fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok()
}
