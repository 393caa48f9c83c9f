//! The resource pool, which says which trials fit side by side, and on how many threads. No result depends on it.

use crate::ir::model::Graph;
use crate::plan::Footprint;
use crate::spec::{FLOPS_THAT_SHARE_A_GPU, MOST_TRIALS_ON_A_GPU, Machine, Trial};

/// A step gets one thread for this many FLOPs. More threads than that would spend their time waiting.
const FLOPS_FOR_A_THREAD: f64 = 1e9;
/// Trials side by side may fill this share of the machine's memory. One alone may have all.
const MEMORY_SHARE: f64 = 0.8;

/// The steps of the trials that share a GPU have at most this many FLOPs together, which keeps it busy.
const FLOPS_THAT_FILL_A_GPU: f64 = 8.0 * FLOPS_THAT_SHARE_A_GPU;
/// One thread of the CPU can feed this many trials on GPUs.
const FED_BY_A_THREAD: usize = 4;
/// Those trials may fill this share of the GPU's memory, which leaves room for their data.
const GPU_MEMORY_SHARE: f64 = 0.25;
/// The scratch memory that a trial has on its GPU beyond its estimate.
const GPU_SCRATCH_BYTES: u64 = 80 << 20;

/// What a trial asks of the machine.
#[derive(Clone, Debug)]
pub struct Demand {
    /// The fewest threads that it needs.
    pub threads: usize,
    /// Whether it can use threads that nobody else wants.
    is_elastic: bool,
    is_alone: bool,
    /// The main memory that it needs besides its data.
    bytes: u64,
    /// The GPUs of which it needs any one. A trial on the CPU has none.
    gpus: Vec<usize>,
    /// If it can share its GPU, this is its part of the memory or of the FLOPs that such trials may fill.
    part_of_a_gpu: Option<f64>,
}

/// What a trial has of the machine while it runs.
#[derive(Clone, Debug)]
pub struct Allocation {
    demand: Demand,
    pub gpu: Option<usize>,
}

impl Demand {
    pub fn new(trial: &Trial<Graph>, footprint: &Footprint, machine: &Machine) -> Self {
        let (device, is_single) = (trial.place.first(), trial.place.is_one_device());
        let flops = trial.network.training_flops(trial.training.micro_batch);
        // Another GPU of the same model gives the same numbers, and has the memory that was checked.
        let own = machine.gpu_of(device).filter(|_| is_single);
        let gpus = machine.gpus(device.kind).ok().filter(|_| own.is_some()).unwrap_or_default().iter().enumerate();
        let serves =
            |&(at, gpu): &(usize, _)| own.is_some_and(|own| own.0 == at || (device.index.is_none() && own.1 == gpu));
        let gpu_bytes = footprint.largest().saturating_add(GPU_SCRATCH_BYTES) as f64;
        let memory = own.and_then(|(_, gpu)| gpu.memory).filter(|_| trial.place.can_share_a_gpu(flops));
        Self {
            part_of_a_gpu: memory
                .map(|memory| (gpu_bytes / (GPU_MEMORY_SHARE * memory as f64)).max(flops / FLOPS_THAT_FILL_A_GPU)),
            threads: match device.kind.is_gpu() {
                true => 0,
                false => device.threads.unwrap_or(((flops / FLOPS_FOR_A_THREAD) as usize).clamp(1, machine.threads)),
            },
            is_elastic: is_single && !device.kind.is_gpu() && device.threads.is_none(),
            // Several workers share out the machine themselves, and burn's operators choose their own threads.
            is_alone: trial.exclusive || !is_single || device.is_on_burn(),
            bytes: footprint.beside_the_data(trial),
            gpus: gpus.filter(serves).map(|(at, _)| at).collect(),
        }
    }
}

/// The threads and the memory that a machine has for trials.
pub struct ResourcePool {
    threads: usize,
    /// The memory that is left once the data is loaded.
    bytes: u64,
}

impl ResourcePool {
    pub fn new(machine: &Machine, data_bytes: u64) -> Self {
        let bytes = machine.memory.map_or(u64::MAX, |memory| (memory as f64 * MEMORY_SHARE) as u64);
        Self { threads: machine.threads, bytes: bytes.saturating_sub(data_bytes) }
    }

    /// Finds room for a demand beside the allocations that are `taken`. An empty machine admits any trial.
    pub fn admit(&self, demand: &Demand, taken: &[&Allocation]) -> Option<Allocation> {
        let all = || taken.iter().map(|allocation| &allocation.demand).chain([demand]);
        let fits = all().all(|one| !one.is_alone)
            && (demand.threads == 0 || all().map(|one| one.threads).sum::<usize>() <= self.threads)
            && all().map(|one| one.bytes).fold(0, u64::saturating_add) <= self.bytes;
        let on = |gpu: usize| taken.iter().filter(move |allocation| allocation.gpu == Some(gpu)).map(|one| &one.demand);
        let can_feed =
            taken.iter().filter(|allocation| allocation.gpu.is_some()).count() < FED_BY_A_THREAD * self.threads;
        let has_room = |&gpu: &usize| {
            let filled = on(gpu).chain([demand]).map(|one| one.part_of_a_gpu).sum::<Option<f64>>();
            let others = on(gpu).count();
            others == 0 || (can_feed && others < MOST_TRIALS_ON_A_GPU && filled.is_some_and(|filled| filled <= 1.0))
        };
        let gpu = demand.gpus.iter().copied().filter(has_room).min_by_key(|&gpu| on(gpu).count());
        (taken.is_empty() || (fits && gpu.is_some() != demand.gpus.is_empty()))
            .then(|| Allocation { demand: demand.clone(), gpu })
    }

    /// The threads of each allocation that can use any number of them. Spare threads are shared out evenly.
    pub fn threads(&self, taken: &[&Allocation]) -> Vec<Option<usize>> {
        let spare = self.threads.saturating_sub(taken.iter().map(|allocation| allocation.demand.threads).sum());
        let (elastic, mut served) = (taken.iter().filter(|allocation| allocation.demand.is_elastic).count(), 0);
        let share = |allocation: &&Allocation| {
            allocation.demand.is_elastic.then(|| {
                served += 1;
                allocation.demand.threads + (spare + elastic - served) / elastic
            })
        };
        taken.iter().map(share).collect()
    }

    /// Allocates for as many trials with this `demand` as fit without slowing each other, up to `most`.
    pub fn fill(&self, demand: &Demand, most: usize) -> Vec<Allocation> {
        self.fill_sharing(&Demand { part_of_a_gpu: None, ..demand.clone() }, most)
    }

    /// How many out of so many `trials` with this `demand` would share a GPU.
    pub fn on_one_gpu(&self, demand: &Demand, trials: usize) -> usize {
        let all = self.fill_sharing(demand, if demand.part_of_a_gpu.is_some() { trials } else { 0 });
        all.iter().filter(|allocation| allocation.gpu == all[0].gpu).count().max(1)
    }

    fn fill_sharing(&self, demand: &Demand, most: usize) -> Vec<Allocation> {
        let mut allocations = Vec::new();
        while let Some(allocation) =
            self.admit(demand, &Vec::from_iter(&allocations)).filter(|_| allocations.len() < most)
        {
            allocations.push(allocation);
        }
        allocations
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::testing::trial;
    use crate::plan::MemoryEstimator;
    use crate::spec::{Gpu, Gpus, Isa};

    /// The GPU and the threads of each of the trials that run at once, out of `count`.
    fn allocations(layers: &str, fields: &str, memory: u64, count: usize) -> Vec<(Option<usize>, Option<usize>)> {
        let gpus = ["A100", "V100", "A100"].map(|model| Gpu { model: model.into(), memory: None });
        let machine = Machine {
            memory: Some(memory),
            gpus: Gpus::Described(gpus.into()),
            ..Machine::new(String::new(), 8, Isa::Avx2)
        };
        let trial = trial(layers, &[1000], fields);
        let footprint = MemoryEstimator::new(&machine).footprint(&trial);
        let pool = ResourcePool::new(&machine, 0);
        let allocations = pool.fill(&Demand::new(&trial, &footprint, &machine), count);
        allocations.iter().map(|allocation| allocation.gpu).zip(pool.threads(&Vec::from_iter(&allocations))).collect()
    }

    #[test]
    fn trials_share_the_threads_within_the_memory() {
        let threads = |layers, fields, memory, count| {
            Vec::from_iter(allocations(layers, fields, memory, count).into_iter().map(|(_, threads)| threads))
        };
        let (small, large, plenty) = ("dense(1)", "dense(16000) -> relu -> dense(1)", 1 << 40);
        assert_eq!(threads(small, "place = cpu", plenty, 99), [Some(1); 8]);
        assert_eq!(threads(small, "place = cpu", plenty, 3), [3, 3, 2].map(Some));
        assert_eq!(threads(small, "place = cpu, exclusive = true", plenty, 3), [Some(8)]);
        assert_eq!(threads(small, "place = cpu(threads = 3)", plenty, 99), [None; 2]);
        // It has 3.8 GFLOPs a step, and four copies of 64 MB of weights.
        assert_eq!(threads(large, "place = cpu", plenty, 99), [Some(4); 2]);
        assert_eq!(threads(large, "place = cpu", 500_000_000, 99), [Some(8)]);
    }

    #[test]
    fn small_trials_share_a_gpu_within_its_memory_and_large_ones_do_not() {
        let admitted = |layers: &str, fields: &str, memory: u64| {
            let gpus = Gpus::Described(vec![Gpu { model: "A100".into(), memory: Some(memory) }; 2]);
            let machine = Machine { gpus, ..Machine::new(String::new(), 32, Isa::Avx2) };
            let trial = trial(layers, &[1000], fields);
            let demand = Demand::new(&trial, &MemoryEstimator::new(&machine).footprint(&trial), &machine);
            let (pool, mut taken) = (ResourcePool::new(&machine, 0), Vec::new());
            while let Some(allocation) = pool.admit(&demand, &Vec::from_iter(&taken)) {
                taken.push(allocation);
            }
            Vec::from_iter(taken.iter().filter_map(|allocation| allocation.gpu))
        };
        assert_eq!(admitted("dense(1)", "place = cuda", 40 << 30), [0, 1].repeat(MOST_TRIALS_ON_A_GPU));
        // A step has 15.4 GFLOPs.
        assert_eq!(admitted("dense(64000) -> dense(1)", "place = cuda(1)", 80 << 30), [1; 10]);
        assert_eq!(admitted("dense(1)", "place = cuda(1)", 1 << 30), [1; 3]);
        assert_eq!(admitted("dense(1)", "place = cuda, exclusive = true", 40 << 30), [0]);
        assert_eq!(admitted("dense(16000) -> dense(16000) -> dense(1)", "place = cuda", 80 << 30), [0, 1]);
    }

    #[test]
    fn each_trial_gets_a_gpu_of_the_model_that_it_was_checked_for() {
        let gpus =
            |place| Vec::from_iter(allocations("dense(1)", place, 1 << 40, 9).into_iter().filter_map(|(gpu, _)| gpu));
        assert_eq!(
            [gpus("place = cuda"), gpus("place = cuda(2)"), gpus("place = cuda(model = \"V100\")")],
            [vec![0, 2], vec![2], vec![1]]
        );
    }
}
