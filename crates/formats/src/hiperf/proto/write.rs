use super::{
    CallStackFrame, CallStackSample, HiperfRecord, MAGIC, RecordBody, ReportInfo, SampleStatistic,
    SymbolTableFile, VERSION, VirtualThreadInfo,
};
use calor_profile::{Id, Profile};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// Writes every event's samples. An inlined function is a frame like any other.
pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    out.write_all(&[MAGIC, &VERSION.to_le_bytes()].concat())?;
    let mut put = |record| {
        let bytes = HiperfRecord { record: Some(record) }.encode_to_vec();
        out.write_all(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
        out.write_all(&bytes)
    };
    let config_name = profile.events.values().map(|event| event.name.clone()).collect();
    put(RecordBody::Info(ReportInfo { config_name, workload_cmd: Some(profile.run.command.join(" ")) }))?;

    let mut names = vec![Vec::new(); profile.modules.len()];
    let mut name_ids = Vec::with_capacity(profile.functions.len());
    for function in profile.functions.values() {
        let names = &mut names[function.module.index()];
        name_ids.push(names.len() as i32);
        names.push(function.name.to_string());
    }
    for ((module, id), function_name) in profile.modules.values().zip(0..).zip(names) {
        put(RecordBody::File(SymbolTableFile {
            id: Some(id),
            path: Some(module.path.clone()),
            function_name,
        }))?;
    }

    let mut announced = FxHashMap::default();
    for sample in &profile.samples {
        let thread = &profile.threads[sample.thread];
        let tid = Some(thread.tid);
        if announced.insert(thread.tid, sample.thread) != Some(sample.thread) {
            put(RecordBody::Thread(VirtualThreadInfo {
                tid,
                pid: Some(thread.pid),
                name: Some(thread.name.clone().into()),
            }))?;
        }
        let frames = profile.walk(sample.stack).map(|id| &profile.frames[id]).flat_map(|frame| {
            let address = profile.modules[frame.module].address_of(frame.offset).unwrap_or(frame.offset);
            frame.locations.iter().rev().map(move |at| (at.function, address))
        });
        let frames = frames.map(|(function, address)| CallStackFrame {
            symbols_vaddr: Some(address),
            symbols_file_id: Some(profile.functions[function].module.index() as u32),
            function_name_id: Some(name_ids[function.index()]),
            loaded_vaddr: None,
        });
        put(RecordBody::Sample(CallStackSample {
            time: Some(sample.time),
            tid,
            call_stack_frame: frames.collect(),
            event_count: Some(sample.weight),
            config_name_id: Some(sample.event.index() as u32),
        }))?;
    }
    let (count, lost) = (Some(profile.samples.len() as u64), Some(profile.account.lost_samples));
    put(RecordBody::Statistic(SampleStatistic { count, lost }))?;
    out.write_all(&0u32.to_le_bytes())
}
