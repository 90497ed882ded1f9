#!/bin/bash
# Runs inside the pool's root: starts HTCondor, runs one DAG to its end, and leaves condor_history's view of it.
set -eu
cd /pool; mkdir -p log spool execute dag; : >extra.conf
condor_master -f & master=$!
soon() { for _ in $(seq 600); do eval "$1" >/dev/null 2>&1 && return; sleep .3; done; echo "timeout: $1"; exit 1; }
soon 'condor_q && [ -n "$(condor_status -af Name)" ]'
cd dag
cat >job.sh <<'J'
#!/bin/bash
sleep 2
case $1 in
  flaky) [ -e again ] || { touch again; exit 3; } ;;
  killed) kill -9 $$ ;;
  held) [ -e held ] || { touch held; sleep 100; } ;;
esac
exit 0
J
chmod +x job.sh
echo 'JOBSTATE_LOG jobstate.log' >w.dag
for node in fine flaky killed held; do
  printf 'executable=job.sh\narguments=%s\nshould_transfer_files=NO\nlog=events.xml\nlog_xml=true\nqueue\n' $node >$node.sub
  echo "JOB $node $node.sub" >>w.dag
done
printf 'RETRY flaky 1\nSCRIPT POST fine /bin/true\n' >>w.dag
condor_submit_dag w.dag
soon '[ -e held ]'
job=$(awk '$2 == "held" && $3 == "SUBMIT" {print $4}' jobstate.log)
condor_hold "$job"; sleep 3; condor_release "$job"
soon 'grep -q DAGMAN_FINISHED jobstate.log && [ -z "$(condor_q -af ClusterId)" ]'
condor_history -json >history.json
kill -QUIT $master; wait $master || true
