//! Whole runs on a GPU. They are ignored by default; CI has an emulator for CUDA, and Mesa's software Vulkan for wgpu.

use std::process::Command;

use serde_json::Value;

use crate::support::{Output, Project, column, output};

/// All that differs from step to step, and a last batch that is short.
const VARIED: &str = "dataset figures { train = shapes(count = 70, size = 8), val = 0.2, test = 0.2 }
model net {
  conv(4, 3, stride = 2, bias = false) -> batch_norm -> tanh as backbone
  flatten -> dropout(0.2) -> dense(classes)
}
experiment e {
  data = figures, model = net, batch = 16, epochs = 2, metrics = [f1]
  optimizer = sgd(0.1, momentum = 0.9), schedule = cosine
  vary {
    pieces { accumulate = 3, clip = 0.5, ema = 0.5, keep = best }
    thawed { groups = [params(backbone, frozen_until = 1)], loss = cross_entropy(weights = [1, 2, 3, 1, 2, 3]) }
    mixed { augment = crop(1) -> mixup }
  }
}
";

/// With what finds the GPU's libraries, its compiler and its cache.
fn command(project: &Project, arguments: &str) -> Command {
    let mut command = project.command(&format!("{arguments} --format json"));
    let kept = ["PATH", "LD_LIBRARY_PATH", "XDG_CACHE_HOME", "CUDA_VISIBLE_DEVICES"];
    command.env_remove("CUDA_VISIBLE_DEVICES").envs(std::env::vars().filter(|(name, _)| kept.contains(&&**name)));
    command
}

fn on_a_gpu(project: &Project, arguments: &str) -> Output {
    output(&mut command(project, arguments))
}

fn agree(found: &Value, expected: &Value) {
    for (key, expected) in expected["metrics"].as_object().unwrap() {
        let [found, expected] = [&found["metrics"][key], expected].map(|value| value.as_f64().unwrap());
        assert!((found - expected).abs() < 1e-4 * expected.abs().max(1.0), "{key} is {found}, not {expected}");
    }
}

fn trains_as_the_cpu_does(project: &Project, kind: &str) -> Value {
    let rows = on_a_gpu(project, &format!("run a.exp --device {kind}")).succeeded().json();
    let expected = project.json("run a.exp --device cpu");
    for (found, expected) in rows.as_array().unwrap().iter().zip(expected.as_array().unwrap()) {
        assert!(found["device"].as_str().unwrap().ends_with(kind) && found["trial"] != expected["trial"], "{found}");
        agree(found, expected);
    }
    assert_eq!(column(&rows, "/status"), ["done"; 4]);
    rows
}

fn tensor_code_agrees_with_the_cpu(kind: &str) {
    let project = Project::with(crate::tensor_code::SPEC);
    let found = on_a_gpu(&project, &format!("run a.exp --device {kind}")).succeeded().json();
    agree(&found[0], &project.json("run a.exp --device cpu")[0]);

    // Its attention has padding and a mask.
    let (project, flags) =
        (crate::published::project(), format!("run a.exp {} --set adapters=lora(2)", crate::published::OF_NOTES));
    let found = on_a_gpu(&project, &format!("{flags} --device {kind}")).succeeded().json();
    agree(&found[0], &project.json(&format!("{flags} --device cpu"))[0]);
}

#[test]
#[ignore = "needs a Vulkan device"]
#[cfg(feature = "wgpu")]
fn wgpu_trains_as_the_cpu_does() {
    trains_as_the_cpu_does(&Project::with(VARIED), "wgpu");
    tensor_code_agrees_with_the_cpu("wgpu");
}

#[cfg(feature = "cuda")]
mod cuda {
    use super::*;

    #[test]
    #[ignore = "needs a GPU, or the emulator of one"]
    fn it_trains_as_the_cpu_does_and_is_what_auto_means() {
        let project = Project::with(VARIED);
        let rows = trains_as_the_cpu_does(&project, "cuda");
        on_a_gpu(&project, "run a.exp").exited(0, "4 stored, 0 to train");
        assert_eq!(on_a_gpu(&project, "devices").succeeded().json()[1]["place"], "cuda(0)");

        // With no room for the data beside the model, each batch is copied.
        let flags = "a.exp --where variant==\"base\" --device cuda";
        let needed = &project.json(&format!("check {flags}"))["trials"][0]["memory_bytes"]["cuda:0"];
        let fed =
            on_a_gpu(&project, &format!("run {flags} --fresh --set place=cuda(memory={needed}B)")).succeeded().json();
        assert_eq!(fed[0]["weights_hash"], rows[0]["weights_hash"]);

        let steady = |more: &str| on_a_gpu(&project, &format!("run a.exp --set schedule=constant {more}"));
        steady("--set epochs=1").succeeded();
        let extended = steady("").exited(0, "from the end of epoch 1").json();
        assert_eq!(column(&extended, "/weights_hash"), column(&steady("--fresh").succeeded().json(), "/weights_hash"));
    }

    #[test]
    #[ignore = "needs a GPU, or the emulator of one"]
    fn tensor_code_trains_as_on_the_cpu() {
        tensor_code_agrees_with_the_cpu("cuda");
    }

    #[test]
    #[ignore = "needs a GPU, or the emulator of one"]
    fn a_wide_head_trains_in_chunks_as_on_the_cpu() {
        let project = Project::with(
            "dataset d { train = noise([3], 4100, 6, tokens = true), val = 0.2 }
            experiment e { data = d, model = embedding(4) as words -> tanh -> dense(classes, tie = words), optimizer = sgd(5), batch = 3, epochs = 1 }",
        );
        agree(&on_a_gpu(&project, "run a.exp --device cuda").succeeded().json()[0], &project.json("run a.exp")[0]);
    }

    #[test]
    #[ignore = "needs a GPU, or the emulator of one"]
    fn one_that_is_not_there_is_refused_before_anything_trains() {
        let project = Project::with(VARIED);
        on_a_gpu(&project, "run a.exp --set place=cuda(99)")
            .exited(1, "asks for GPU 99, counted from 0, but this machine has");
        on_a_gpu(&project, "run a.exp --set place=cuda(model=\"Z80\")").exited(1, "1 GPU of the model \"Z80\"");
        assert!(!project.path(".exp").exists());
    }

    #[test]
    #[ignore = "needs the emulator of a GPU"]
    fn an_old_gpu_or_driver_takes_the_nvrtc_that_serves_it() {
        let (project, emulator) = (Project::with(VARIED), std::env::var("XDG_CACHE_HOME").unwrap());
        for (name, value, cause) in [
            ("EMULATOR_CAPABILITY", "7", "does not compile for its compute capability, sm_70"),
            ("EMULATOR_DRIVER", "12040", "is too new for its driver, of CUDA 12"),
        ] {
            let mut run = command(&project, "run a.exp --where variant==\"base\" --device cuda --fresh");
            output(run.env(name, value)).exited(1, cause).exited(1, "that of CUDA 12");
            output(run.env("LD_LIBRARY_PATH", format!("{emulator}:{emulator}/cuda-12"))).succeeded();
        }
    }

    #[test]
    #[ignore = "needs the emulator of a GPU"]
    fn the_self_test_passes_and_refuses_a_gpu_with_a_faulty_kernel() {
        let project = Project::with(VARIED);
        output(command(&project, "devices --test").env("VK_ICD_FILENAMES", "none")).exited(0, "agrees with the CPU");
        assert!(
            !on_a_gpu(&project, "run a.exp --smoke --where variant==\"base\"").succeeded().stderr.contains("testing")
        );
        for (arguments, kernel) in [("devices --test", "exp_max_pool_gradient"), ("run a.exp", "exp_batch_statistics")]
        {
            let mut faulty = command(&project, arguments);
            let refusal = output(faulty.env("EMULATOR_SKIPS", kernel).env("VK_ICD_FILENAMES", "none"));
            refusal.exited(1, "fails its self-test").exited(1, kernel);
        }
        let mut faulty = command(&project, "devices --test");
        output(faulty.env("EMULATOR_SKIPS", "exp_deliver_upload").env("VK_ICD_FILENAMES", "none"))
            .exited(1, "a launch for several trials");
        assert!(!project.path(".exp/trials").exists());
    }

    /// It has values in bf16, sums in epilogues, signs, a shortcut's batch-norm, dropout, and samples that the GPU augments.
    const RESIDUAL: &str = "dataset figures { train = shapes(count = 60, size = 8), val = 0.2 }
    model normed(kernel) { conv(8, kernel, pad = kernel // 2, bias = false) -> batch_norm }
    experiment e {
      data = figures, batch = 16, epochs = 2, optimizer = sgd(0.05), precision = bf16
      augment = crop(1) -> flip -> cutout(2)
      model = normed(3) -> relu -> (normed(1) + normed(3)) -> relu -> dropout(0.1) -> normed(1) -> tanh -> global_avg_pool -> dense(classes)
    }";

    fn loss(row: &Value) -> f64 {
        row["metrics"]["val_loss"].as_f64().unwrap()
    }

    #[test]
    #[ignore = "needs a GPU, or the emulator of one"]
    fn lower_precisions_come_near_f32_and_recomputing_changes_no_bit() {
        let project = Project::with(RESIDUAL);
        let run = |flags: &str| on_a_gpu(&project, &format!("run a.exp {flags}")).succeeded().json()[0].take();
        let [expected, in_bf16] = ["--set precision=f32 --device cpu", ""].map(run);
        let in_a_pipeline = run("--set place=model_parallel([cuda,cpu])");
        for found in [&in_bf16, &run("--set precision=tf32"), &in_a_pipeline] {
            assert!(loss(found) != loss(&expected) && (loss(found) - loss(&expected)).abs() < 0.01, "{found}");
        }
        assert!(in_bf16["device"].as_str().unwrap().contains("with cuBLASLt"), "{in_bf16}");
        let in_tf32 = run("--set precision=tf32")["trial"].take();
        project.exp(&format!("export {} --to model.onnx", in_tf32.as_str().unwrap())).succeeded();
        assert!(!on_a_gpu(&project, "check a.exp --set precision=tf32").succeeded().stderr.contains("cannot run"));
        on_a_gpu(&project, "run a.exp --set precision=tf32 --device cpu")
            .exited(1, "`precision = tf32` without a CUDA GPU");

        on_a_gpu(&project, "run a.exp --set precision=f32 --set place=reference(cuda)")
            .exited(1, "without `precision = tf32`");

        // There is then no room for the data either, so the CPU augments it.
        let needed = project.json("check a.exp --device cuda")["trials"][0]["memory_bytes"]["cuda:0"].as_u64().unwrap();
        let tight = on_a_gpu(&project, &format!("run a.exp --fresh --set place=cuda(memory={}B)", needed * 9 / 10));
        assert_eq!(tight.exited(0, "activations twice").json()[0]["weights_hash"], in_bf16["weights_hash"]);
    }

    #[test]
    #[ignore = "needs a GPU, or the emulator of one"]
    fn trials_that_share_one_have_the_hashes_of_lone_ones() {
        let project = Project::with(VARIED);
        let hashes = |flags: &str| {
            column(&on_a_gpu(&project, &format!("run a.exp {flags}")).succeeded().json(), "/weights_hash")
        };
        assert_eq!(hashes("--threads 3"), hashes("--set exclusive=true"));
    }

    #[test]
    #[ignore = "needs the emulator of a GPU"]
    fn trials_of_one_shape_share_launches_and_keep_their_hashes() {
        let project = Project::with(
            "dataset figures { train = shapes(count = 150, size = 8), val = 0.2 }
            experiment e {
              data = figures, batch = 16, epochs = 3, augment = crop(1), optimizer = adamw(lr, weight_decay = 10 * lr)
              model = conv(4, 3, stride = 2) -> batch_norm -> tanh -> flatten -> dropout(0.2) -> dense(classes)
              grid { lr = [0.01, 0.02], seed = range(3) }
            }",
        );
        let run = |flags: &str| {
            output(command(&project, &format!("run a.exp {flags}")).env("EMULATOR_TELLS_OF_PACKS", "1")).succeeded()
        };
        let [packed, alone] = ["--threads 2", "--set exclusive=true"].map(run);
        assert!(packed.stderr.contains("a pack of") && !alone.stderr.contains("a pack of"), "{}", packed.stderr);
        for field in ["/weights_hash", "/metrics"] {
            assert_eq!(column(&packed.json(), field), column(&alone.json(), field));
        }
        let mut plan = command(&project, "plan a.exp --fresh --threads 2");
        output(plan.env("EMULATOR_TELLS_OF_PACKS", "1")).exited(0, "a pack of");
    }

    #[test]
    #[ignore = "needs a GPU, or the emulator of one"]
    fn the_workers_of_a_server_may_share_one() {
        let (project, trial) = (Project::with(VARIED), "a.exp --where variant==\"base\"");
        let shared = format!("{trial} --set place=parameter_server(cuda(0),3)");
        let row = on_a_gpu(&project, &format!("run {shared}")).succeeded().json()[0].take();
        assert!(row["device"].as_str().unwrap().starts_with("3 × ") && loss(&row).is_finite(), "{row}");
        let bytes = |flags: &str| {
            project.json(&format!("check {flags}"))["trials"][0]["memory_bytes"]["cuda:0"].as_u64().unwrap()
        };
        assert_eq!(bytes(&shared), 3 * bytes(&format!("{trial} --set place=parameter_server(cuda,3)")));
    }

    #[test]
    #[ignore = "needs the emulator of a GPU"]
    fn a_missing_wait_between_streams_would_change_the_weights() {
        // Its batches are long enough to be uploaded on a stream of their own.
        let project = Project::with(
            "dataset d { train = noise([4096], classes = 2, count = 64) }
             experiment e { data = d, model = dense(classes), optimizer = sgd(0.01), batch = 16, epochs = 2 }",
        );
        let hash = |command: &mut Command| output(command).succeeded().json()[0]["weights_hash"].take();
        let cached = hash(&mut command(&project, "run a.exp"));
        let needed = &project.json("check a.exp --device cuda")["trials"][0]["memory_bytes"]["cuda:0"];
        let mut fed = command(&project, &format!("run a.exp --fresh --set place=cuda(memory={needed}B)"));
        assert_eq!(hash(&mut fed), cached);
        assert_ne!(hash(fed.env("EMULATOR_DROPS_WAITS", "1")), cached);
    }

    #[test]
    #[ignore = "needs a GPU, or the emulator of one"]
    fn a_benchmark_can_take_its_kernels_from_a_folder() {
        let (project, bench) = (Project::with(VARIED), "bench a.exp --where variant==\"base\" --kernels tried");
        on_a_gpu(&project, bench).exited(1, "cannot read tried");
        project.write("tried/softmax.cu", "#error this is the file that was tried");
        on_a_gpu(&project, bench).exited(1, "this is the file that was tried");
        on_a_gpu(&project, &format!("{bench} --device cpu")).exited(1, "is for trials on CUDA");
        project.write("tried/softmin.cu", "");
        on_a_gpu(&project, bench).exited(1, "softmin.cu is neither");
    }

    fn on_three(project: &Project, flags: &str) -> Output {
        output(command(project, &format!("run a.exp {flags}")).env("EMULATOR_GPUS", "3"))
    }

    #[test]
    #[ignore = "needs the emulator of a GPU"]
    fn several_train_as_the_cpu_does() {
        let (project, trials) = (Project::with(VARIED), "--where variant==\"pieces\"");
        let expected = project.json(&format!("run a.exp {trials}"));
        for place in [
            "data_parallel(cuda,3)",
            "data_parallel(model_parallel([cuda,cpu]),2)",
            "parameter_server(cuda,1,max_staleness=0)",
        ] {
            agree(&on_three(&project, &format!("{trials} --set place={place}")).succeeded().json()[0], &expected[0]);
        }

        let thawed = "run a.exp --where variant==\"thawed\"";
        let mut run = command(&project, &format!("{thawed} --set place=data_parallel([cuda(2),cuda])"));
        let emulator = std::env::var("XDG_CACHE_HOME").unwrap();
        run.env("EMULATOR_GPUS", "3").env("LD_LIBRARY_PATH", format!("{emulator}:{emulator}/nccl"));
        // The batch-norm gathers in each of six forward passes, and in three backward ones once it has thawed.
        let row = output(&mut run).exited(0, "NCCL made 6 sums and 9 gathers on GPU 2").json()[0].take();
        agree(&row, &project.json(thawed)[0]);
        assert!(row["device"].as_str().unwrap().ends_with("with gradients through NCCL 2.27.5"), "{row}");
        let longer = |flags: &str| {
            command(&project, &format!("{thawed} --set place=data_parallel(cuda,2) --set schedule=constant {flags}"))
        };
        let with_nccl = format!("{emulator}:{emulator}/nccl");
        output(longer("").env("EMULATOR_GPUS", "3").env("LD_LIBRARY_PATH", with_nccl)).succeeded();
        let resumed =
            output(longer("--set epochs=3").env("EMULATOR_GPUS", "3")).exited(0, "may differ by rounding").json();
        let device = resumed[0]["device"].as_str().unwrap();
        assert!(device.ends_with("main memory, begun with Emulator, with gradients through NCCL 2.27.5"), "{device}");
        // The rank that fails must free the one that waits for it.
        output(run.arg("--fresh").env("EMULATOR_NCCL_FAILS", "1")).exited(3, "NCCL");
        let without = on_three(&project, &format!("{trials} --set place=data_parallel(cuda,3)")).succeeded().json();
        assert!(without[0]["device"].as_str().unwrap().ends_with("through main memory"), "{without}");
        on_three(&project, "--set place=data_parallel(cuda,4)")
            .exited(1, "4 GPUs, but this machine has 3")
            .exited(1, "--device cpu");
    }

    #[test]
    #[ignore = "needs the emulator of a GPU"]
    fn sharded_ones_train_as_the_cpu_does_with_nccl_and_without() {
        let (project, trials) = (Project::with(VARIED), "run a.exp --where variant==\"pieces\"");
        let emulator = std::env::var("XDG_CACHE_HOME").unwrap();
        for (libraries, route) in [("nccl", "NCCL 2.27.5"), ("none", "main memory")] {
            let mut run = command(&project, &format!("{trials} --fresh --set place=data_parallel(cuda,3,shard=true)"));
            run.env("EMULATOR_GPUS", "3").env("LD_LIBRARY_PATH", format!("{emulator}:{emulator}/{libraries}"));
            let done = output(&mut run).succeeded();
            assert!(
                done.json()[0]["device"].as_str().unwrap().ends_with(route) && !done.stderr.contains("made 0 sums")
            );
            agree(&done.json()[0], &project.json(trials)[0]);
        }
    }

    #[test]
    #[ignore = "needs the emulator of a GPU"]
    fn a_worker_that_runs_out_of_memory_ends_its_trial() {
        let project = Project::with(
            "dataset d { train = noise([1024], classes = 2, count = 8) }
             experiment e { data = d, model = dense(16384) -> dense(classes), epochs = 1, batch = 4 }",
        );
        for place in ["data_parallel([cpu,cuda])", "parameter_server([cpu,cuda])"] {
            let mut run = command(&project, &format!("run a.exp --set place={place}"));
            output(run.env("EMULATOR_TAKEN_MIB", "940")).exited(3, "ran out of memory").exited(3, "cuda:0 (Emulator");
        }
    }

    /// The emulator has 1 GiB, of which `EMULATOR_TAKEN_MIB` are another program's.
    #[test]
    #[ignore = "needs the emulator of a GPU"]
    fn a_trial_that_runs_out_of_memory_fails_alone() {
        let project = Project::with(
            "dataset d { train = noise([1024], classes = 2, count = 8) }
             experiment e { data = d, model = dense(width) -> dense(classes), epochs = 1, grid { width = [4, 16384, 8] } }",
        );
        let rows = output(command(&project, "run a.exp").env("EMULATOR_TAKEN_MIB", "880"))
            .exited(3, "ran out of memory on its GPU")
            .json();
        assert_eq!(column(&rows, "/status"), ["done", "failed", "done"]);
    }
}
