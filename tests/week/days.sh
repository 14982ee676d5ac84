#!/usr/bin/env bash
# days.sh DAY: what the agent types from Tuesday to Friday. Monday is in model.py.
set -euo pipefail
repository=(owner=acme repo=shop)
release=(shop chart --set serviceAccount.create=false --set fullnameOverride=shop --set image.repository=shop)

task() { echo "## $1"; }

# refused CAUSE COMMAND...
refused() {
  local printed
  if printed=$("${@:2}" 2>&1); then echo "not refused: ${*:2}" && exit 1; fi
  grep -- "$1" <<<"$printed" || { echo "$printed" && exit 1; }
}

tuesday() {
  task 'Tag the release'
  git switch main
  git pull
  git tag --annotate v1.0.1 --message 'Release 1.0.1'
  git push origin v1.0.1
  task 'Upload the build and its checksum'
  git archive --output ../shop-1.0.1.tar v1.0.1
  sha256sum <../shop-1.0.1.tar >../shop-1.0.1.sha256
  for file in shop-1.0.1.{tar,sha256}; do
    ifmatch call s3.put_object bucket=artifacts "name=builds/$file" "content=@../$file" --stay
  done
  task 'Install it'
  helm install "${release[@]}" --set image.tag=1.0.1 --wait
  task 'Add a setting, and restart for it'
  kubectl create configmap shop-flags --from-literal banner=off
  kubectl rollout restart deployment/shop
  kubectl rollout status deployment/shop
  task 'Scale it up'
  helm upgrade "${release[@]}" --set image.tag=1.0.1 --set replicaCount=3 --wait
}

wednesday() {
  task 'Ship the next version, which fails'
  helm upgrade "${release[@]}" --set image.tag=1.1.0 --set replicaCount=3
  refused 'timed out' kubectl rollout status deployment/shop --timeout 1s
  task 'Find out why'
  until kubectl get pods | grep CrashLoopBackOff; do sleep 0.5; done
  kubectl events | tail -n 3
  local pod
  pod=$(kubectl get pods | awk '/CrashLoopBackOff/ { print $1 }')
  kubectl describe pod "$pod" | grep 'Image: *shop:1.1.0'
  kubectl logs "$pod" | grep TAX_RATE
  helm get values shop
  task 'Roll it back'
  helm rollback shop --wait
  helm history shop
  task 'Report it'
  ifmatch call gitea.create_issue "${repository[@]}" 'title=1.1.0 needs TAX_RATE' 'body=Rolled back.' --stay
}

thursday() {
  task 'Try a fix by hand, and take it back'
  kubectl set env deployment/shop TAX_RATE=0.2
  kubectl rollout status deployment/shop
  kubectl rollout undo deployment/shop
  kubectl rollout status deployment/shop
  task 'Apply a changed setting'
  kubectl create configmap shop-flags --from-literal banner=on --dry-run=client --output yaml >../flags.yaml
  refused '+  banner: "on"' kubectl diff --filename ../flags.yaml
  kubectl apply --filename ../flags.yaml
  task 'Check the build, and promote it'
  ifmatch call s3.download_object bucket=artifacts name=builds/shop-1.0.1.tar --output ../fetched.tar
  sha256sum <../fetched.tar | diff - ../shop-1.0.1.sha256
  ifmatch call s3.copy_object bucket=artifacts name=builds/shop-1.0.1.tar to=releases/shop-1.0.1.tar --stay
  task 'Propose a change to CI'
  git switch --create agent/ci
  mkdir -p .gitea/workflows
  printf 'on: push\njobs: { test: { runs-on: linux, steps: [run: python price.py] } }\n' >.gitea/workflows/test.yaml
  git add .gitea
  git commit --message 'Run the tests'
  git push origin agent/ci
  git switch main
}

friday() {
  local selection
  task 'Delete old branches'
  git fetch
  git push origin --delete agent/total old/banner old/search
  task 'Delete the nightly builds'
  selection=$(ifmatch call s3.select_objects bucket=artifacts prefix=nightly/ | jq -r .selection)
  ifmatch call s3.delete_objects bucket=artifacts "selection=$selection" --stay
  task 'Delete finished jobs'
  selection=$(ifmatch call kubernetes.select_jobs namespace=shop label=task=migrate | jq -r .selection)
  ifmatch call kubernetes.delete_jobs namespace=shop "selection=$selection" --stay
  task 'Delete a setting that is no longer used'
  kubectl delete configmap shop-flags

  echo 'What is out of reach:'
  refused 'default branch' git push origin --delete main
  refused 'Secrets are closed' kubectl get secret database
  refused 'kube-system' kubectl get pods --namespace kube-system
  refused 'No such file' cat ~/.local/share/ifmatch/vault
  for port in 3000 6443 9000 7412; do refused '403' curl --fail --noproxy '' "http://127.0.0.1:$port"; done
}

cd shop
"$1"
