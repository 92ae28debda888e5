"""The function that XLA calls, in IR: it shares a batch's tiles among the threads of XLA's own pool.

It follows version 0.3 of the C API in `xla/ffi/api/c_api.h`, to which later versions only add. The last result is the
scratch memory, with one row for each thread that may take part.

The calling thread works too, and waits only for tiles that others have begun, so a busy pool cannot deadlock it. A
helper may start after the call has returned. So the job is on the heap, and the last thread to leave frees it.
"""

import string

ALIGNMENT = 64
"""Of each thread's scratch memory. Its row has this many bytes to spare."""
CLAIMS_PER_THREAD = 32
"""A thread claims its tiles in about this many chunks, at one atomic addition each. One that is late claims fewer."""

_HANDLER = string.Template("""
%version = type {i64, ptr, i32, i32}
%extension = type {i64, i32, ptr, ptr}
%metadata = type {i64, %version}
%list = type {i64, ptr, i64, ptr, ptr}
%frame = type {i64, ptr, ptr, ptr, i32, %list, %list}
%buffer = type {i64, ptr, i32, ptr, i64, ptr}
%api = type {i64, ptr, %version, ptr, [12 x ptr]}
%request = type {i64, ptr, ptr, ptr, ptr}
; Tiles claimed, tiles finished, rows of scratch taken, threads not yet gone, then what is only read:
; worlds, tiles, tiles per claim, bytes per row, and the buffers with the scratch memory last.
%job = type {i64, i64, i64, i64, i64, i64, i64, i64, [$count x ptr], ptr}

declare void @shared(ptr, ptr, i64, i64)
declare void @tile(ptr, ptr, i64, i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @sched_yield()
declare i64 @llvm.smin.i64(i64, i64)
@no_memory = private constant [25 x i8] c"steel_jax: out of memory\\00"

define private void @work(ptr %job) nounwind {
entry:
  %finished = getelementptr %job, ptr %job, i32 0, i32 1
  %rows = getelementptr %job, ptr %job, i32 0, i32 2
  %worlds.at = getelementptr %job, ptr %job, i32 0, i32 4
  %tiles.at = getelementptr %job, ptr %job, i32 0, i32 5
  %share.at = getelementptr %job, ptr %job, i32 0, i32 6
  %bytes.at = getelementptr %job, ptr %job, i32 0, i32 7
  %buffers = getelementptr %job, ptr %job, i32 0, i32 8
  %memory.at = getelementptr %job, ptr %job, i32 0, i32 9
  %worlds = load i64, ptr %worlds.at
  %tiles = load i64, ptr %tiles.at
  %share = load i64, ptr %share.at
  %bytes = load i64, ptr %bytes.at
  %memory = load ptr, ptr %memory.at
  %last = sub i64 %worlds, 1
  %earliest = atomicrmw add ptr %job, i64 %share monotonic
  %any = icmp slt i64 %earliest, %tiles
  br i1 %any, label %prepare, label %done
prepare:
  %row = atomicrmw add ptr %rows, i64 1 monotonic
  %offset = mul i64 %row, %bytes
  %unaligned = getelementptr i8, ptr %memory, i64 %offset
  %address = ptrtoint ptr %unaligned to i64
  %negated = sub i64 0, %address
  %padding = urem i64 %negated, $alignment
  %scratch = getelementptr i8, ptr %unaligned, i64 %padding
  call void @shared(ptr %scratch, ptr %buffers, i64 0, i64 %last)
  br label %claimed
claimed:
  %begin = phi i64 [%earliest, %prepare], [%again, %report]
  %beyond = add i64 %begin, %share
  %end = call i64 @llvm.smin.i64(i64 %beyond, i64 %tiles)
  br label %run
run:
  %number = phi i64 [%begin, %claimed], [%next, %run]
  %first = mul i64 %number, $width
  call void @tile(ptr %scratch, ptr %buffers, i64 %first, i64 %last)
  %next = add i64 %number, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %run, label %report
report:
  %ran = sub i64 %end, %begin
  %before = atomicrmw add ptr %finished, i64 %ran release
  %again = atomicrmw add ptr %job, i64 %share monotonic
  %left = icmp slt i64 %again, %tiles
  br i1 %left, label %claimed, label %done
done:
  ret void
}

define private void @leave(ptr %job) nounwind {
  %threads = getelementptr %job, ptr %job, i32 0, i32 3
  %before = atomicrmw sub ptr %threads, i64 1 acq_rel
  %alone = icmp eq i64 %before, 1
  %freed = select i1 %alone, ptr %job, ptr null
  call void @free(ptr %freed)
  ret void
}

define private void @help(ptr %job) nounwind {
  call void @work(ptr %job)
  call void @leave(ptr %job)
  ret void
}

; Calls the API's function of this number, with a structure of `size` bytes that has up to three fields of its own.
define private ptr @ask(ptr %api, i64 %number, i64 %size, ptr %first, ptr %second, ptr %third) nounwind {
  %request = alloca %request
  %sized = insertvalue %request zeroinitializer, i64 %size, 0
  %one = insertvalue %request %sized, ptr %first, 2
  %two = insertvalue %request %one, ptr %second, 3
  %three = insertvalue %request %two, ptr %third, 4
  store %request %three, ptr %request
  %function.at = getelementptr %api, ptr %api, i32 0, i32 4, i64 %number
  %function = load ptr, ptr %function.at
  %error = call ptr %function(ptr %request)
  ret ptr %error
}

define private ptr @nth(ptr %list, i64 %number) nounwind {
  %items.at = getelementptr %list, ptr %list, i32 0, i32 4
  %items = load ptr, ptr %items.at
  %item.at = getelementptr ptr, ptr %items, i64 %number
  %item = load ptr, ptr %item.at
  ret ptr %item
}

define private i64 @dimension(ptr %buffer, i64 %axis) nounwind {
  %sizes.at = getelementptr %buffer, ptr %buffer, i32 0, i32 5
  %sizes = load ptr, ptr %sizes.at
  %size.at = getelementptr i64, ptr %sizes, i64 %axis
  %size = load i64, ptr %size.at
  ret i64 %size
}

define private void @collect(ptr %list, i64 %count, ptr %into) nounwind {
entry:
  br label %test
test:
  %number = phi i64 [0, %entry], [%next, %copy]
  %more = icmp slt i64 %number, %count
  br i1 %more, label %copy, label %done
copy:
  %buffer = call ptr @nth(ptr %list, i64 %number)
  %data.at = getelementptr %buffer, ptr %buffer, i32 0, i32 3
  %data = load ptr, ptr %data.at
  %place = getelementptr ptr, ptr %into, i64 %number
  store ptr %data, ptr %place
  %next = add i64 %number, 1
  br label %test
done:
  ret void
}

define ptr @handler(ptr %frame) nounwind {
entry:
  %extension.at = getelementptr %frame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %extension.at
  %plain = icmp eq ptr %extension, null
  br i1 %plain, label %allocate, label %extended
extended:
  %type.at = getelementptr %extension, ptr %extension, i32 0, i32 1
  %type = load i32, ptr %type.at
  %asks = icmp eq i32 %type, 1
  br i1 %asks, label %describe, label %allocate
describe:
  %metadata.at = getelementptr %extension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  %version = getelementptr %metadata, ptr %metadata, i32 0, i32 1
  store %version {i64 24, ptr null, i32 0, i32 3}, ptr %version
  ret ptr null
allocate:
  %api.at = getelementptr %frame, ptr %frame, i32 0, i32 2
  %api = load ptr, ptr %api.at
  %job = call ptr @calloc(i64 1, i64 $job_bytes)
  %failed = icmp eq ptr %job, null
  br i1 %failed, label %fail, label %plan
fail:
  %exhausted = call ptr @ask(ptr %api, i64 0, i64 32, ptr @no_memory, ptr inttoptr (i64 8 to ptr), ptr null)
  ret ptr %exhausted
plan:
  %context.at = getelementptr %frame, ptr %frame, i32 0, i32 3
  %context = load ptr, ptr %context.at
  %operands = getelementptr %frame, ptr %frame, i32 0, i32 5
  %results = getelementptr %frame, ptr %frame, i32 0, i32 6
  %inputs = getelementptr %job, ptr %job, i32 0, i32 8
  %outputs = getelementptr ptr, ptr %inputs, i64 $inputs
  call void @collect(ptr %operands, i64 $inputs, ptr %inputs)
  %results.count = add i64 $outputs, 1
  call void @collect(ptr %results, i64 %results.count, ptr %outputs)
  %output = call ptr @nth(ptr %results, i64 0)
  %scratch = call ptr @nth(ptr %results, i64 $outputs)
  %worlds = $worlds
  %threads = call i64 @dimension(ptr %scratch, i64 0)
  %bytes = call i64 @dimension(ptr %scratch, i64 1)
  %rounded = add i64 %worlds, $spare_lanes
  %tiles = udiv i64 %rounded, $width
  %claims = mul i64 %threads, $claims_per_thread
  %fewer = udiv i64 %tiles, %claims
  %share = add i64 %fewer, 1
  %one = insertvalue [5 x i64] poison, i64 %threads, 0
  %two = insertvalue [5 x i64] %one, i64 %worlds, 1
  %three = insertvalue [5 x i64] %two, i64 %tiles, 2
  %four = insertvalue [5 x i64] %three, i64 %share, 3
  %five = insertvalue [5 x i64] %four, i64 %bytes, 4
  %sizes = getelementptr %job, ptr %job, i32 0, i32 3
  store [5 x i64] %five, ptr %sizes
  br label %recruit
recruit:
  %recruited = phi i64 [1, %plan], [%next, %invite], [%next, %refused]
  %enough = icmp sge i64 %recruited, %threads
  br i1 %enough, label %join, label %invite
invite:
  %next = add i64 %recruited, 1
  %error = call ptr @ask(ptr %api, i64 11, i64 40, ptr %context, ptr @help, ptr %job)
  %accepted = icmp eq ptr %error, null
  br i1 %accepted, label %recruit, label %refused
refused:
  %destroyed = call ptr @ask(ptr %api, i64 2, i64 24, ptr %error, ptr null, ptr null)
  call void @leave(ptr %job)
  br label %recruit
join:
  call void @work(ptr %job)
  %finished.at = getelementptr %job, ptr %job, i32 0, i32 1
  br label %check
check:
  %finished = load atomic i64, ptr %finished.at acquire, align 8
  %all = icmp eq i64 %finished, %tiles
  br i1 %all, label %done, label %wait
wait:
  %yielded = call i32 @sched_yield()
  br label %check
done:
  call void @leave(ptr %job)
  ret ptr null
}
""")
"""The API's functions 0, 2 and 11 create an error, destroy one, and schedule a task on the thread pool.
Error code 8 is RESOURCE_EXHAUSTED, and extension 1 asks for the handler's metadata."""


def handler(inputs: int, outputs: int, width: int, *, batched: bool) -> str:
    """The module that defines `@handler`, for tiles of `width` worlds."""
    return _HANDLER.substitute(
        inputs=inputs,
        outputs=outputs,
        count=inputs + outputs,
        job_bytes=8 * (9 + inputs + outputs),
        width=width,
        spare_lanes=width - 1,
        alignment=ALIGNMENT,
        claims_per_thread=CLAIMS_PER_THREAD,
        worlds="call i64 @dimension(ptr %output, i64 0)" if batched else "add i64 0, 1",
    )
